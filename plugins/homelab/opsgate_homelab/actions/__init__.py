"""The actions of the two tools: their declarations, and what only one action needs."""
