"""The uv plugin."""

from opsgate import Plugin

plugin = Plugin("uv")
