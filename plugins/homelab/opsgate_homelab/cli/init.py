import asyncio
import json
import posixpath
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from opsgate import Gateway, Host, InvalidInput, MissingProgram, OpsError, config_path, suggest, together
from opsgate_homelab.cli.trust import trust_host
from opsgate_homelab.docker.client import engine_of
from opsgate_homelab.inventories import host_name, ssh_config, synapse
from opsgate_homelab.settings import HomelabSettings

WORKING_DIR = "com.docker.compose.project.working_dir"
SHARED_FOLDERS = ("/", "/etc", "/home", "/mnt", "/opt", "/srv", "/tmp", "/usr/local", "/var", "/var/lib")
"""compose_paths are also roots, so these are never proposed: a project directly in one gets only its own folder."""

EXISTING_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)


@dataclass
class HostSurvey:
    host: Host
    compose_paths: list[str] = field(default_factory=list)
    error: OpsError | None = None


@click.command()
@click.option("--host", "names", multiple=True, help="An ssh_config alias to manage, `local`, or `all`. Repeatable.")
@click.option("--ssh-config", "ssh_file", type=EXISTING_FILE, help="Take hosts from this file. Default: ~/.ssh/config.")
@click.option("--synapse", "synapse_file", type=EXISTING_FILE, help="Also take the hosts of this synapse-mcp config.")
@click.option("--force", is_flag=True, help="Replace an existing config, which is kept as a .bak file.")
@click.pass_obj
def init(
    given: str | None, names: Sequence[str], ssh_file: Path | None, synapse_file: Path | None, force: bool
) -> None:
    """Write a first config from your ssh_config."""
    path, can_ask = config_path(given), sys.stdin.isatty()
    if path.exists() and not force and not (can_ask and click.confirm(f"{path} exists. Replace it?")):
        raise InvalidInput(f"{path} exists, and was left as it is.", "Edit it, or pass --force to replace it.")
    synapse_file = synapse_file or _offer_synapse(can_ask)
    source = ssh_file or Path.home() / ".ssh" / "config"
    aliases = ssh_config.aliases_in(source) if source.exists() else []
    if names:
        chosen = _parse_choice(",".join(names), aliases)
    elif can_ask:
        chosen = _ask_for_hosts(source, aliases)
    elif synapse_file:
        chosen = []
    else:
        raise InvalidInput("There is no terminal to ask on.", f"Pass --host. {suggest('', [*aliases, 'local', 'all'])}")

    hosts = {host_name(alias): {"address": alias} if host_name(alias) != alias else {} for alias in chosen}
    config: dict[str, Any] = {"hosts": [{"name": name, **keys} for name, keys in hosts.items()]}
    if synapse_file:
        config["inventories"] = [{"synapse": str(synapse_file)}]
    if ssh_file:
        config["plugins"] = {"homelab": {"ssh_config": str(ssh_file)}}
    surveys = _survey_and_trust(config, list(hosts), can_ask)
    for entry, survey in zip(config["hosts"], surveys, strict=True):
        if survey.compose_paths and _confirm_compose_paths(survey, can_ask):
            entry["compose_paths"] = survey.compose_paths
    _write(path, _as_yaml(config))
    option = f" --config {shlex.quote(str(path))}" if given else ""
    click.echo(f"Check it with `opsgate doctor{option}`, then connect a client: `opsgate client claude-code{option}`.")


def _offer_synapse(can_ask: bool) -> Path | None:
    if (found := synapse.default_file()) and not can_ask:
        click.echo(f"To use synapse-mcp's hosts too, pass --synapse {shlex.quote(str(found))}")
    elif found and click.confirm(f"Use the hosts of synapse-mcp's {found}?", default=True):
        return found
    return None


def _ask_for_hosts(source: Path, aliases: list[str]) -> list[str]:
    click.echo(f"Hosts in {source}:" if aliases else f"{source} names no hosts. Add yours there, or to the config.")
    for number, alias in enumerate([*aliases, "local (this machine)"], 1):
        click.echo(f"{number:4}  {alias}")
    while True:
        try:
            return _parse_choice(click.prompt("Which should opsgate manage? Numbers, names, all or none"), aliases)
        except InvalidInput as error:
            click.echo(f"{error.message} {error.hint}")


def _parse_choice(answer: str, aliases: list[str]) -> list[str]:
    choices = [*aliases, "local"]
    meanings: dict[str, list[str]] = {"none": [], "all": aliases or ["local"]}
    meanings |= {str(number): [name] for number, name in enumerate(choices, 1)}
    meanings |= {name: [name] for name in choices}
    words = answer.replace(",", " ").split()
    for word in words:
        if word not in meanings:
            raise InvalidInput(f"{word} is not in the ssh_config.", suggest(word, choices))
    return list(dict.fromkeys(name for word in words for name in meanings[word]))


def _survey_and_trust(config: dict[str, Any], names: list[str], can_ask: bool) -> list[HostSurvey]:
    """Log in to each host, and offer to trust an unknown key. A host that cannot be reached stays in the list."""
    from opsgate_homelab.ssh.hostkeys import UntrustedKey

    settings = Gateway(config).context().settings(HomelabSettings)
    surveys = asyncio.run(_survey_hosts(config, names))
    for number, survey in enumerate(surveys):
        if can_ask and isinstance(survey.error, UntrustedKey) and not survey.error.known.recorded:
            try:
                trust_host(survey.host, settings)
                [survey] = asyncio.run(_survey_hosts(config, [survey.host.name]))
                surveys[number] = survey
            except OpsError as error:
                survey.error = error
        if survey.error:
            click.echo(f"{survey.host.name}: {click.style(survey.error.message, fg='yellow')} {survey.error.hint}")
        else:
            click.echo(f"{survey.host.name}: {click.style('reached', fg='green')}")
    return surveys


async def _survey_hosts(config: dict[str, Any], names: list[str]) -> list[HostSurvey]:
    async with Gateway(config) as gateway:
        context = gateway.context()

        async def survey_host(name: str) -> HostSurvey:
            machine = context.machine(name)
            try:
                home = (await machine.roots()).home
                containers = await (await engine_of(machine)).containers(label=[WORKING_DIR])
            except MissingProgram:
                return HostSurvey(machine.host)
            except OpsError as error:
                return HostSurvey(machine.host, error=error)
            return HostSurvey(machine.host, compose_paths((row.labels[WORKING_DIR] for row in containers), home))

        return await together(map(survey_host, names))


def compose_paths(projects: Iterable[str], home: str) -> list[str]:
    """The parent folders of these projects, since projects that are not running are likely to be there too."""
    folders = {posixpath.normpath(project) for project in projects if project.startswith("/") and project.isprintable()}
    too_wide = {*SHARED_FOLDERS, home}
    wanted = set()
    for folder in folders - too_wide:
        parent = posixpath.dirname(folder)
        wanted.add(folder if parent in too_wide else parent)
    return sorted(folder for folder in wanted if not any(folder.startswith(f"{other}/") for other in wanted))


def _confirm_compose_paths(survey: HostSurvey, can_ask: bool) -> bool:
    click.echo(f"{survey.host.name} runs Compose projects from {', '.join(survey.compose_paths)}")
    return not can_ask or click.confirm("  Look for projects there, and allow changes to their files?", default=True)


def _as_yaml(config: dict[str, Any]) -> str:
    lines = ["# Every key is described in opsgate's config.example.yaml. `opsgate doctor` checks this file."]
    lines.append("hosts:" if config["hosts"] else "hosts: []")
    for host in config["hosts"]:
        for key, value in host.items():
            text = f"[{', '.join(map(_yaml_scalar, value))}]" if isinstance(value, list) else _yaml_scalar(value)
            lines.append(f"  {'-' if key == 'name' else ' '} {key}: {text}")
    for inventory in config.get("inventories", ()):
        lines += ["inventories:", f"  - synapse: {_yaml_scalar(inventory['synapse'])}"]
    if "plugins" in config:
        lines += [
            "plugins:",
            "  homelab:",
            f"    ssh_config: {_yaml_scalar(config['plugins']['homelab']['ssh_config'])}",
        ]
    lines += ["policy:", "  write: allow    # allow, ask or deny", "  destroy: ask    # what may lose data or run code"]
    return "\n".join(lines) + "\n"


def _yaml_scalar(text: str) -> str:
    """A JSON string is also YAML. `$${` keeps the config from reading a variable."""
    is_plain = re.fullmatch(r"[\w/][\w./@+-]*", text) and text.lower() != "null"
    return text if is_plain else json.dumps(re.sub(r"\$(?=\{\w+\})", "$$", text), ensure_ascii=False)


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            names = (path.with_name(f"{path.name}.bak{number or ''}") for number in range(sys.maxsize))
            kept = path.rename(next(name for name in names if not name.exists()))
            click.echo(f"The old config is now {kept}")
        path.touch(mode=0o600)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}.", "Name another place with --config.") from error
    click.echo(f"Wrote {path}")
