import pytest

from opsgate import ConfigError, Gateway
from opsgate_homelab.settings import HomelabHost


@pytest.fixture
def load(home):
    """`load(kind, text)` gives what a gateway makes of that inventory: by name, each host's keys that are set."""

    def hosts(kind, text, name="inventory", **sections):
        (home / name).write_bytes(text.encode())
        found = Gateway({"inventories": [{kind: home / name}], **sections}).context().hosts()
        dumps = [[part.model_dump(exclude_defaults=True) for part in (h, h.keys(HomelabHost))] for h in found]
        return {own.pop("name"): own | added for own, added in dumps}

    return hosts


@pytest.fixture
def refusal(load, home):
    """The error's text, without the file's path."""

    def text(*arguments):
        with pytest.raises(ConfigError) as refused:
            load(*arguments)
        assert refused.value.message.startswith(str(home))
        return f"{refused.value.message} {refused.value.hint}".removeprefix(f"{home}/inventory")

    return text
