"""A call of each action that makes sense in worlds.py. An action that needs no arguments needs no entry."""

BY_PARAMETER = {
    "hug": {"cwd": "{root}/repo", "file": "a.txt", "paths": ["a.txt"], "message": "words", "query": "first"},
    "uv": {"project_path": "{root}/app", "package": ["alpha"], "package_name": "alpha", "command": "alpha"},
    "flux": {"container_id": "{name}-app", "project": "{name}", "unit": "{name}", "image": "{image}", "query": "app"},
    "scout": {"target": "{host}:{root}/stack/.env", "pool": "tank", "dataset": "tank/{name}", "snapshot": "old"},
    "gateway": {"query": "logs", "id": "{undo}"},
}
"""Given to every action of the tool that has such a parameter. BY_ACTION overrides them; None leaves one out."""

BY_ACTION = {
    "hug.branch.create": {"name": "fresh"},
    "hug.branch.switch": {"cwd": "{root}/tree", "name": "side"},
    "hug.branch.rename": {"name": "side", "new_name": "other"},
    "hug.branch.delete": {"name": "side"},
    "hug.branch.merge": {"cwd": "{root}/tree", "target": "side"},
    "hug.branch.rebase": {"cwd": "{root}/tree", "target": "side"},
    "hug.branch.continue": {"cwd": "{root}/resolved"},
    "hug.branch.abort": {"cwd": "{root}/conflicted"},
    "hug.w.conflicts": {"cwd": "{root}/conflicted"},
    "hug.w.resolve": {"cwd": "{root}/conflicted", "side": "ours"},
    "hug.w.purge": {"paths": ["untracked.txt"]},
    "hug.w.unstage": {"paths": ["staged.txt"]},
    "hug.w.get": {"target": "v1"},
    "hug.w.unwip": {"cwd": "{root}/tree", "branch": "WIP/26-01-01/0000.side"},
    "hug.h.pick": {"cwd": "{root}/tree", "target": "side"},
    "hug.h.revert": {"cwd": "{root}/tree"},
    "hug.h.bisect": {"good": "v1", "command": "test ! -e c.txt"},
    "hug.remote.delete": {"branch": "spare"},
    "hug.submodule.list": {"cwd": "{root}/outer"},
    "hug.submodule.update": {"cwd": "{root}/outer", "paths": None},
    "hug.stash.apply": {"cwd": "{root}/tree"},
    "hug.stash.pop": {"cwd": "{root}/tree"},
    "hug.h.move": {"branch": "moved"},
    "hug.w.zap": {"paths": ["a.txt", "untracked.txt"]},
    "hug.file.grep": {"query": "DB_"},
    "hug.analyze.deps": {"commit": "HEAD"},
    "hug.cli.run": {"args": ["s"]},
    "hug.repo.list": {"cwd": "{root}"},
    "hug.repo.init": {"cwd": "{root}/new"},
    "hug.repo.clone": {"cwd": "{root}", "url": "{root}/origin.git", "path": "copy"},
    "hug.tag.create": {"name": "v2"},
    "hug.tag.delete": {"name": "v1"},
    "hug.worktree.create": {"branch": "side"},
    "hug.worktree.delete": {"path": "{root}/tree"},
    "uv.deps.add": {"package": ["gamma"]},
    "uv.pip.install": {"package": ["gamma"]},
    "uv.project.init": {"project_path": "{root}", "name": "fresh"},
    "uv.project.set_version": {"version": "2.0"},
    "uv.tool.install": {"package": ["gamma"]},
    "uv.python.install": {"version": "3.12"},
    "uv.python.uninstall": {"version": "3.12"},
    "uv.python.pin": {"version": "{python}"},
    "flux.compose.deploy": {"files": [{"path": "notes.txt", "content": "words"}]},
    "flux.compose.move": {"to": "{host}"},
    "flux.backup.restore": {"wait_seconds": 1},
    "flux.backup.verify": {"wait_seconds": 1},
    "gateway.secret.generate": {"name": "db"},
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
    "scout.changes": {"since": "2h"},
    "scout.probe": {"port": 5000, "path": "/v2/"},
    "scout.zfs.snapshot": {"snapshot": "new"},
    "gateway.run": {"steps": [{"tool": "scout", "arguments": {"action": "peek", "target": "local:{root}/repo/.env"}}]},
    "gateway.batch": {
        "calls": [{"tool": "scout", "arguments": {"action": "peek", "target": "local:{root}/repo/.env"}}]
    },
}

CANNOT_SUCCEED = {
    "hug.cli.run": "Hug SCM is not installed",
    "uv.self.update": "this uv did not come from its installer",
    "uv.python.uninstall": "uv manages no Python",
    "flux.compose.move": "there is no other host",
    "flux.compose.rollback": "nothing has been updated",
    "gateway.job.get": "no job is running",
    "gateway.job.cancel": "no job is running",
    "gateway.output": "nothing was cut",
}
"""These end in an ordinary error here. Every other call must succeed, or the walk would prove nothing about it."""

NEVER_APPLIED = {"uv.self.update", "uv.python.install", "flux.docker.prune", "flux.host.reboot", "flux.host.upgrade"}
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
