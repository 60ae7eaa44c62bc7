"""Reading a project without changing it: where it is, its manifest, its lock and its .venv."""
