"""Asking an image registry directly, from where a host stands."""
