"""The one path that every call takes. `stages.py` has its outline."""
