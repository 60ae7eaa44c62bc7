"""The actions of `scout`. Every module here is imported when the tool is first used."""
