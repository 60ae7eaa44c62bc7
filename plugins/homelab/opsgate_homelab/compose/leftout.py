"""What a command leaves as it is, though the files say otherwise, and what would apply it."""

from collections.abc import Collection

from opsgate_homelab.compose import drift, labels
from opsgate_homelab.compose.converge import converge, own_reason
from opsgate_homelab.compose.definition import Definition
from opsgate_homelab.compose.files import other_files_warnings, short_names
from opsgate_homelab.compose.source import Source
from opsgate_homelab.compose.survey import Survey


def files_left_out(definition: Definition) -> list[str]:
    """Warn about files that plain Compose would read, and about containers that the project's files do not define."""
    stack = definition.stack
    warnings = other_files_warnings(stack.source, definition.plain_files)
    orphans = []
    for service in sorted(set(map(labels.service_of, stack.containers)) - definition.services.keys()):
        containers = stack.containers_of(service)
        own = Source.of(stack.name, containers)
        if set(own.files) <= set(stack.source.files or definition.plain_files):
            orphans += [container.name for container in containers]
        else:
            files = short_names(stack.source, own.files)
            warnings.append(f"Left out: {service}, which was started from {files}. Name it in `service` to reach it.")
    if orphans:
        warnings.append(f"No longer in the definition, and left alone: {', '.join(orphans)}.")
    return warnings


def edits_left_out(survey: Survey, services: Collection[str], recreated: Collection[str]) -> list[str]:
    """Warn about the edits to these services that `up` does not apply."""
    warnings = [
        f"Not applied to the network {edit.old.name}: {', '.join(edit.differences)}. compose.down and then compose.up"
        " apply that."
        for edit in drift.network_edits(survey, services)
        if not edit.applies
    ]
    warnings += [
        f"Not applied to the volume {name}: {', '.join(differences)}. That takes a new volume: give it another `name`,"
        " or remove it with its data."
        for name, differences in drift.volume_edits(survey, services).items()
    ]
    warnings += [
        f"Not applied to {service}: {', '.join(edits)}. compose.recreate applies that."
        for service in services
        if service not in recreated and (edits := drift.container_edits(survey, service))
    ]
    return warnings


def left_by_update(survey: Survey, updated: Collection[str]) -> list[str]:
    """Warn about what a plain `up` would do beside updating these services, and about the edits that it would leave."""
    up = converge(survey, survey.definition.wanted)
    others = [name for name in up.services if name not in updated and up.kept(name)]
    pending = [
        f"recreate {name}: {', '.join([reason, *drift.container_edits(survey, name)])}"
        for name in others
        if (reason := own_reason(up, name))
    ]
    pending += [
        f"scale {name} from {present} to {up.replicas(name)}"
        for name in up.services
        if (present := len(survey.now.containers_of(name))) != up.replicas(name)
    ]
    warnings = [f"Left for compose.up: {'; '.join(pending)}."] if pending else []
    return warnings + edits_left_out(survey, others, up.recreated)
