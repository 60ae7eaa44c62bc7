"""The config file: its keys, and how it is found, read and checked."""
