import posixpath

from pydantic import Field, model_validator

from opsgate import (
    Content,
    FileChange,
    FileStep,
    InvalidInput,
    Machine,
    Plan,
    together,
)
from opsgate_homelab.files.changes import ChangeInput, FollowUp
from opsgate_homelab.files.entries import readable
from opsgate_homelab.files.exposure import git_warnings
from opsgate_homelab.files.masked import holds_secrets
from opsgate_homelab.files.texts import Mode, NewFile, NewFiles, NewTextInput
from opsgate_homelab.tools import scout


class WriteInput(ChangeInput, NewTextInput):
    content: Content | None = None
    files: NewFiles | None = Field(None, description="Several files, below the folder target")
    mode: Mode | None = Field(None, description="Octal, such as 600")

    @model_validator(mode="after")
    def _has_one_form(self) -> "WriteInput":
        if (self.content is None and not self.files) or (self.content and self.files):
            raise ValueError("give either `content` for the file `target`, or `files` for the folder `target`")
        if not self.files and self.path.endswith("/"):
            raise ValueError("target ends in /, so it is a folder; name the file")
        return self


@scout.change("write", destroys=True)
async def write(machine: Machine, params: WriteInput) -> Plan:
    """Create or replace a file (`content`), or several below the folder `target` (`files`).

    Missing folders are created. A file that exists keeps its owner, and its mode unless `mode` is given. If any
    file, `validate` or `reload` fails, all is put back. To keep the secrets in a file, use edit.
    {{secret:NAME}} in the content is filled in with that secret.
    """
    context, sudo = machine.context, params.sudo
    files = params.files or [NewFile(path=params.path, content=params.content or "")]
    given = [posixpath.join(params.path, file.path) for file in files] if params.files else [params.path]
    paths = await together(machine.confine(path, sudo=sudo) for path in given)
    if len(set(paths)) < len(paths):
        raise InvalidInput("files: two of them are the same file.", "List each once.")
    target = await machine.confine(params.path, sudo=sudo) if params.files else paths[0]
    steps, states = await FileChange.prepare(machine, paths, sudo=sudo)
    warnings = []
    for file, old in zip(files, states, strict=True):
        mode = file.mode or params.mode
        step = await FileStep.writing(context, old, params.marked(file.content), int(mode, 8) if mode else None)
        # "Already so" would confirm a guess at a secret.
        if has_secrets := await holds_secrets(context, old.content or b""):
            warnings.append(f"This overwrites secrets in {readable(old.path)}, which edit leaves alone.")
        if has_secrets or step.after.state != old.state:
            steps.append(step)
    warnings += await git_warnings(machine, steps)
    follow_up = await FollowUp.of(machine, params, target, target if params.files else posixpath.dirname(target))
    return await follow_up.plan(FileChange(machine, steps, sudo=sudo), warnings)
