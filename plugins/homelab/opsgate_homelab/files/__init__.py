"""Finding and reading files on hosts."""
