"""Real repositories for the tests, driven with plain git."""

import os
import re
import stat
import subprocess

IDENTITY = "[user]\nname = Tester\nemail = tester@example.com\n[init]\ndefaultBranch = main\n"


class Folder:
    def __init__(self, path):
        self.path = path

    @classmethod
    def init(cls, path, *flags):
        path.mkdir(parents=True)
        folder = cls(path)
        folder.git("init", "-q", *flags)
        return folder

    def git(self, *args, check=True, **env):
        done = subprocess.run(
            ["git", *map(str, args)], cwd=self.path, capture_output=True, env=os.environ | env, stdin=subprocess.DEVNULL
        )
        assert not (check and done.returncode), done.stderr
        return os.fsdecode(done.stdout).removesuffix("\n")

    def write(self, name, content="text\n", mode=None):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if mode:
            path.chmod(mode)
        return path

    def read(self, name):
        return (self.path / name).read_text()

    def commit(self, message, files=None, *, author=None, date=None):
        for name, content in (files or {}).items():
            self.write(name, content)
        self.git("add", "-A")
        env = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date} if date else {}
        byline = [f"--author={author} <{author.lower()}@example.com>"] if author else []
        self.git("commit", "-q", "--allow-empty", "-m", message, *byline, **env)
        return self.head

    def hook(self, name, script):
        self.write(f".git/hooks/{name}", f"#!/bin/sh\n{script}\n", 0o755)

    def clone(self, path, *flags):
        self.git("clone", "-q", *flags, f"file://{self.path}", path)
        return Folder(path)

    @property
    def head(self):
        return self.git("rev-parse", "-q", "--verify", "HEAD", check=False)

    @property
    def subjects(self):
        return self.git("log", "--format=%s").split("\n")

    @property
    def status(self):
        return self.git("--no-optional-locks", "status", "--porcelain", "-z", "-uall", "--no-renames").split("\0")[:-1]

    def files(self):
        found = {}
        for folder, folders, names in os.walk(self.path):
            folders[:] = [name for name in folders if name != ".git"]
            for path in (os.path.join(folder, name) for name in (*names, *folders) if name != ".git"):
                mode = os.lstat(path).st_mode
                if not stat.S_ISDIR(mode):
                    content = os.readlink(path) if stat.S_ISLNK(mode) else (self.path / path).read_bytes()
                    found[os.path.relpath(path, self.path)] = (oct(mode), content)
        return found

    def everything(self):
        """All that an undo must bring back."""
        markers = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge")
        return {
            "head": (self.git("symbolic-ref", "-q", "HEAD", check=False), self.head),
            "refs": self.git("for-each-ref", "refs/heads", "refs/tags"),
            "stashes": sorted(self.git("stash", "list", "--format=%H %gs").split("\n")),
            "index": self.git("ls-files", "--stage", "-v"),
            "status": self.status,
            "files": self.files(),
            "operation": [name for name in markers if (self.path / ".git" / name).exists()],
        }


class Hug:
    """The tool's actions in one repository."""

    def __init__(self, harness, **fixed):
        self.harness = harness
        self.fixed = fixed

    async def __call__(self, name, /, **arguments):
        return await self.harness.ok(f"hug.{name}", **self.fixed | arguments)

    async def call(self, name, /, **arguments):
        return await self.harness.call(f"hug.{name}", **self.fixed | arguments)

    async def text(self, name, /, **arguments):
        return await self.harness.text(f"hug.{name}", **self.fixed | arguments)

    async def fails(self, name, kind, /, **arguments):
        """The error's message and hint."""
        error = (await self.harness.fails(f"hug.{name}", kind, **self.fixed | arguments))["error"]
        return f"{error['message']} {error['hint']}"

    async def hunks(self, **arguments):
        """The ids that repo.diff shows, in order."""
        return re.findall(r"^@@ .* @@ hunk=(\w+)", (await self("repo.diff", **arguments))["content"], re.MULTILINE)

    async def undo(self, answer):
        """An undo straight after its change asks nobody."""
        reply = await self.harness.call("gateway.undo.apply", id=answer["undo"])
        assert not reply.is_error, reply.text
        return reply.data
