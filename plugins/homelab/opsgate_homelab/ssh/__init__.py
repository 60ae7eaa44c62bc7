"""Reaching hosts over SSH. asyncssh is slow to import, so only `config` is loaded before a call needs a host."""
