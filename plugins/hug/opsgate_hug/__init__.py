"""The hug plugin: Hug SCM's vocabulary on plain git."""

from opsgate import Plugin
from opsgate_hug.doctor import checks
from opsgate_hug.prompts import PROMPTS
from opsgate_hug.tool import hug

plugin = Plugin("hug", [hug], checks=checks, prompts=PROMPTS)
