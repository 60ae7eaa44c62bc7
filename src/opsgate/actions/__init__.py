"""What an action is, and the pipeline that every call passes through."""
