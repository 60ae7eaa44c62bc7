"""Reading and changing files on hosts."""
