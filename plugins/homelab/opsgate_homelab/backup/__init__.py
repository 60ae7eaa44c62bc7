"""Backups of Compose projects with restic, and what moving or restoring their data takes."""
