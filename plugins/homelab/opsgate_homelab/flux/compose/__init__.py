"""`flux compose`: whole projects."""
