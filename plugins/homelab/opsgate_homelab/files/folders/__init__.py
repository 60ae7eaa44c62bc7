"""Copying a folder from one host to another."""
