"""The actions of `flux`. Every module here is imported at start-up."""
