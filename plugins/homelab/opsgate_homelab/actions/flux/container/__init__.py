"""`flux container`: one container at a time, or all of them as a list."""
