"""The one snapshot mechanism behind every undo."""
