"""Snapshots of a repository, which every undo in hug uses: taking, storing and restoring them."""
