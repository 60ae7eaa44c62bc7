"""The actions of `hug`. Every module here is imported at start-up."""
