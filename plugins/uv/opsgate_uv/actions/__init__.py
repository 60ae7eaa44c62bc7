"""The actions of `uv`. Every module here is imported when the tool is first used."""
