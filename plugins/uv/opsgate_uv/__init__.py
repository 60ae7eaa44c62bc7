"""The uv plugin: Python projects, environments, interpreters and tools, on any host."""

from opsgate import Plugin
from opsgate_uv.doctor import checks
from opsgate_uv.prompts import PROMPTS
from opsgate_uv.tool import UvSettings, tool

plugin = Plugin("uv", [tool], settings=UvSettings, checks=checks, prompts=PROMPTS)
