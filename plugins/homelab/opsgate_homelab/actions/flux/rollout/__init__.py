"""`outdated` and `update`, for Compose projects and for single containers."""
