"""The actions of `hug`. Every module here is imported when the tool is first used."""
