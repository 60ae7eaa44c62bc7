"""Upgrading a host's packages with apt or dnf."""
