"""`flux backup`: stacks in a restic repository."""
