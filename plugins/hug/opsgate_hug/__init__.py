"""The hug plugin."""

from opsgate import Plugin

plugin = Plugin("hug")
