"""The logs of hosts themselves, and one timeline of those and their containers."""
