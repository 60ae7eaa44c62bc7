"""Compose projects: finding them, reading their definitions, and running Compose as they were started."""
