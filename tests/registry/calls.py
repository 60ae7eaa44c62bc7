"""A call of each action that makes sense in the worlds of worlds.py. An action that needs no arguments needs no entry."""

BY_PARAMETER = {
    "hug": {"cwd": "{root}/repo", "file": "a.txt", "paths": ["a.txt"], "message": "words", "query": "first"},
    "uv": {"project_path": "{root}/app", "package": ["alpha"], "package_name": "alpha", "command": "alpha"},
    "flux": {"container_id": "{name}-app", "project": "{name}", "unit": "{name}", "image": "{image}", "query": "app"},
    "scout": {"target": "{host}:{root}/stack/.env", "pool": "tank", "dataset": "tank/{name}", "snapshot": "old"},
    "gateway": {"query": "logs", "id": "{undo}"},
}
"""Given to every action of the tool that has such a parameter. An entry below overrides them, and None leaves one out."""

BY_ACTION = {
    "hug.branch.create": {"name": "fresh"},
    "hug.branch.switch": {"name": "side"},
    "hug.branch.rename": {"name": "side", "new_name": "other"},
    "hug.branch.delete": {"name": "side"},
    "uv.deps.add": {"package": ["gamma"]},
    "uv.pip.install": {"package": ["gamma"]},
    "uv.project.init": {"project_path": "{root}", "name": "fresh"},
    "uv.project.set_version": {"version": "2.0"},
    "uv.python.install": {"version": "3.12"},
    "uv.python.uninstall": {"version": "3.12"},
    "uv.python.pin": {"version": "{python}"},
    "flux.container.exec": {"command": "env"},
    "flux.container.signal": {"signal": "CONT"},
    "flux.container.remove": {"force": True},
    "flux.container.start": {"container_id": "{name}-stopped"},
    "flux.docker.build": {"context": "{root}/stack", "tag": "{name}"},
    "flux.docker.prune": {"prune_target": "containers", "force": True},
    "flux.docker.rmi": {"image": "{name}:spare"},
    "scout.exec": {"target": "{host}:{root}/stack", "command": "cat .env"},
    "scout.emit": {"targets": ["{host}:{root}/stack"], "command": "cat .env"},
    "scout.beam": {"source": "{host}:{root}/stack/.env", "destination": "{host}:{root}/copy"},
    "scout.delta": {"source": "{host}:{root}/stack/.env", "target": "{host}:{root}/stack/Dockerfile"},
    "scout.du": {"target": "{host}:{root}"},
    "scout.find": {"target": "{host}:{root}", "grep": "DB_"},
    "scout.edit": {"old": "MODE=a", "new": "MODE=b"},
    "scout.write": {"content": "MODE=c\n"},
    "scout.probe": {"port": 5000, "path": "/v2/"},
    "scout.zfs.snapshot": {"snapshot": "new"},
    "gateway.batch": {
        "calls": [{"tool": "scout", "arguments": {"action": "peek", "target": "local:{root}/repo/.env"}}]
    },
}

CANNOT_SUCCEED = {
    "gateway.job.get": "no job is running",
    "gateway.job.cancel": "no job is running",
    "gateway.output": "nothing was cut",
}
"""These end in an ordinary error here. Every other call must succeed, or the walk would prove nothing about it."""

NEVER_APPLIED = {"uv.self.update", "uv.python.install", "flux.docker.prune"}
"""They would reach past the test's own world, so they are only ever planned."""


def arguments_for(action, names):
    usual = {name: value for name, value in BY_PARAMETER[action.tool].items() if name in action.parameters}
    given = usual | BY_ACTION.get(action.full_name, {})
    return _filled({name: value for name, value in given.items() if value is not None}, names)


def _filled(value, names):
    if isinstance(value, dict):
        return {key: _filled(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, names) for item in value]
    return value.format_map(names) if isinstance(value, str) else value
