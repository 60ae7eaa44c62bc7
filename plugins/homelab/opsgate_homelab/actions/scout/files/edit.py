import posixpath

from pydantic import Field

from opsgate import (
    MASK,
    Content,
    FileChange,
    FileState,
    FileStep,
    Machine,
    Plan,
)
from opsgate_homelab.files.changes import ChangeInput, FollowUp
from opsgate_homelab.files.ends import End
from opsgate_homelab.files.exposure import git_warnings
from opsgate_homelab.files.texts import NewTextInput, replaced, text_to_edit
from opsgate_homelab.tools import scout


class EditInput(ChangeInput, NewTextInput):
    old: str = Field(description="Exact text, found once")
    new: Content
    all: bool = Field(False, description="Replace every match")


@scout.change("edit", destroys=True)
async def edit(machine: Machine, params: EditInput) -> Plan:
    """Replace the text `old` with `new` in a file, and leave every other byte as it is.

    `old` is matched against the file as peek shows it. To replace a secret, write [masked] for it in `old`; to keep
    one, leave it out of both. Newlines follow the file's own. If `validate` or `reload` fails, the file is put back.
    {{secret:NAME}} in `new` is filled in with that secret.
    """
    path = await machine.confine(params.path, sudo=params.sudo)
    end = End(machine, path, params.sudo)
    await machine.read_ahead(end.file(), FileState.read(machine, [path], sudo=params.sudo))
    await end.file()
    [before] = await FileState.read(machine, [path], sudo=params.sudo, content=True)
    text = await replaced(
        machine.context, text_to_edit(machine, before), params.old, params.marked(params.new), params.all
    )
    step = await FileStep.writing(machine.context, before, text)
    # "Already so" would confirm a guess at the secret that is being replaced.
    steps = [step] if step.after != before or MASK in params.old else []
    warnings = ["A secret is replaced or removed, which the diff may not show."] if MASK in params.old else []
    warnings += await git_warnings(machine, steps)
    follow_up = await FollowUp.of(machine, params, path, posixpath.dirname(path))
    return await follow_up.plan(FileChange(machine, steps, sudo=params.sudo), warnings)
