"""The actions of `scout`. Every module here is imported at start-up."""
