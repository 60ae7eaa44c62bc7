"""What the actions that change a repository share: plans, staging, merges and conflicts."""
