"""Moving files into git's objects and back, byte for byte.

Git would convert line ends and run filters on the way. Only `info/attributes` outranks a work tree's attributes,
so this works in a scratch git dir that has one, and that shares the repository's objects.
"""

import stat
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from opsgate_hug.git.disk import Disk
from opsgate_hug.git.filenames import decode, nul_list
from opsgate_hug.git.index import Blob
from opsgate_hug.git.process import ENVIRONMENT, READ_ENVIRONMENT, failure
from opsgate_hug.git.repo import Repo

_SCRATCH = r"""
set -e
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 1' HUP INT TERM
mkdir "$scratch/refs" "$scratch/info"
echo 'ref: refs/heads/none' >"$scratch/HEAD"
echo '* -text -eol -filter -ident -working-tree-encoding' >"$scratch/info/attributes"
printf '%s\n' '[core]' repositoryFormatVersion=1 fsmonitor= hooksPath=/dev/null symlinks=true ignoreStat=false \
  splitIndex=false "sharedRepository=$3" '[extensions]' "objectFormat=$2" >"$scratch/config"
export GIT_DIR="$scratch" GIT_WORK_TREE=. GIT_OBJECT_DIRECTORY="$1"
shift 3
"""
_HASH = _SCRATCH + 'git update-index --add --remove "$@" -z --stdin; git ls-files --stage -z'
_TREE = _SCRATCH + "git update-index -z --index-info; git write-tree --missing-ok"
# Further arguments: the ref, the parents, more steps for update-ref, and git with its options.
_KEEP = rf"""
tree=$({_TREE}) || exit
ref=$4 parents=$5 steps=$6; shift 6
commit=$("$@" commit-tree --no-gpg-sign -m 'opsgate snapshot' $parents "$tree") || exit
printf 'update %s %s\n%s' "$ref" "$commit" "$steps" | "$@" update-ref --stdin
"""
_WRITE = _SCRATCH + "git update-index -z --index-info; git checkout-index --all --force"

SNAPSHOT_EMAIL = "opsgate@localhost"
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "opsgate"), ("EMAIL", SNAPSHOT_EMAIL))
}


class File(NamedTuple):
    mode: int
    """All of st_mode, of which git keeps only the type and the executable bit."""
    id: str

    @property
    def blob(self) -> Blob:
        if stat.S_ISLNK(self.mode):
            return Blob("120000", self.id)
        return Blob("100755" if self.mode & stat.S_IXUSR else "100644", self.id)


async def hash_files(repo: Repo, folder: str, paths: Collection[str], *, store: bool) -> dict[str, str]:
    if not paths:
        return {}
    flags = [] if store else ["--info-only"]
    output = await _run(repo, folder, _HASH, nul_list(sorted(paths)), *flags)
    rows = (record.partition("\t") for record in output.split("\0")[:-1])
    return {path: columns.split()[1] for columns, _, path in rows}


async def write_tree(repo: Repo, blobs: Mapping[str, Blob]) -> str:
    return (await _run(repo, repo.root, _TREE, _index_info(blobs))).strip()


async def keep_at_ref(
    repo: Repo, ref: str, blobs: Mapping[str, Blob], parents: Iterable[str], steps: Iterable[str]
) -> None:
    """Point a ref of opsgate's own at a new commit of these files, along with more `steps` of `git update-ref`."""
    arguments = [ref, " ".join(f"-p {parent}" for parent in parents), "".join(f"{step}\n" for step in steps)]
    await _run(
        repo, repo.root, _KEEP, _index_info(blobs), *arguments, *repo.git.reading_argv, env=READ_ENVIRONMENT | _IDENTITY
    )


async def write_files(repo: Repo, folder: str, files: Mapping[str, File]) -> None:
    if not files:
        return
    await _run(repo, folder, _WRITE, _index_info({path: file.blob for path, file in files.items()}))
    for mode in {file.mode for file in files.values() if stat.S_ISREG(file.mode)}:
        await Disk(repo.machine, folder).chmod(mode, (path for path, file in files.items() if file.mode == mode))


def _index_info(blobs: Mapping[str, Blob]) -> bytes:
    return nul_list(f"{blob.mode} {blob.id}\t{path}" for path, blob in sorted(blobs.items()))


async def _run(
    repo: Repo, folder: str, script: str, stdin: bytes, *flags: str, env: Mapping[str, str | None] = ENVIRONMENT
) -> str:
    layout = repo.layout
    shared = layout.settings.get("core.sharedrepository", "")
    arguments = [f"{layout.common_dir}/objects", layout.object_format, shared if shared.isalnum() else "umask", *flags]
    timeout = repo.context.limits.job_timeout
    done = await repo.machine.shell(
        script, *arguments, cwd=folder, env=env, stdin=stdin, timeout=timeout, ok=None, repeatable=script != _WRITE
    )
    if done.exit_code:
        raise failure("snapshot", done.error_text)
    return decode(done.stdout)
