"""The actions of `uv`. Every module here is imported at start-up."""
