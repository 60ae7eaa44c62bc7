"""Writing a stack's files and bringing it up as one change, and going back."""
