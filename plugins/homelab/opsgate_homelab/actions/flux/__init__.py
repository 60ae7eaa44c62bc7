"""The actions of `flux`. Every module here is imported when the tool is first used."""
