"""`Machine`: one host, as an action sees it during one call."""

import posixpath
import shlex
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol, TypedDict, TypeVar, Unpack, cast

from opsgate.hosts import files, replacing, root
from opsgate.hosts.attempts import Attempt
from opsgate.hosts.context import Context
from opsgate.hosts.executor import MAX_OUTPUT, Command, Completed, Executor, Feed, Sink
from opsgate.hosts.link import Link
from opsgate.hosts.paths import Trace, is_gateways_file, places, real_paths, trace
from opsgate.hosts.readings import Readings
from opsgate.model.errors import CommandFailed, Denied, Failed, MissingProgram, NotFound, TimedOut
from opsgate.model.host import Host
from opsgate.safety.roots import Roots

T = TypeVar("T")

JUST_NOW_SECONDS = 1


class RunOptions(TypedDict, total=False):
    cwd: str | None
    env: Mapping[str, str | None]
    stdin: bytes | Feed
    timeout: float | None
    """Seconds. Default: `limits.timeout`. Builds, pulls and syncs pass `limits.job_timeout`."""
    ok: Collection[int] | None
    """The exit codes that are answers; any other raises `CommandFailed`. Default: 0. None accepts all."""
    sudo: bool
    max_bytes: int
    """Accept stdout with its middle cut out past this size. Without it, output too large to keep whole is an error."""
    on_stdout: Sink | None
    on_stderr: Sink | None
    repeatable: bool
    """It only reads, which makes it cheaper to send. Default: true in a read or a plan, and false in `apply`."""


class PathPolicy(Protocol):
    """The `path` rules that bind a call."""

    @property
    def has_path_rules(self) -> bool: ...

    @property
    def stems(self) -> set[str]:
        """Each rule's folders before its first wildcard."""

    def allows_path(self, machine: "Machine", path: str) -> bool: ...


class Machine:
    def __init__(self, context: Context, link: Link, policy: PathPolicy) -> None:
        self.context = context
        self.host = link.host
        self.name = link.host.name
        self.executor = link.executor
        self.paths: set[str] = set()
        """Every path that `confine` has passed, for `path` rules. Add other real ones, or `touch` them."""
        self.is_second_choice = False
        """Set it where `scope="find"` finds only what a thing has left behind. A host that has the thing then wins."""
        self.link = link
        self.readings = Readings()
        self._policy = policy
        self._answered_at = float("-inf")

    async def run(self, argv: Sequence[str], **options: Unpack[RunOptions]) -> Completed:
        """Run a program, with no shell in between."""
        return await self._run(argv, shlex.join(argv), options)

    async def shell(self, script: str, *arguments: str, **options: Unpack[RunOptions]) -> Completed:
        """Run a fixed `sh` script. Values go in `arguments`, as "$1" and on, and never into its text."""
        return await self._run(["sh", "-c", script, "sh", *arguments], shlex.join(["sh", "...", *arguments]), options)

    async def read_ahead(self, *reads: Awaitable[object]) -> None:
        """Make these reads in one round trip. Code that then makes them in turn gets their answers at once.

        Their results and errors are dropped here, so that checks keep their order. The answers hold until the call
        runs a command here that is not `repeatable`, or starts to apply.
        """
        await self.readings.ahead(reads)

    async def confine(self, path: str, *, read_only: bool = False, sudo: bool = False, follow: bool = True) -> str:
        """The real path, or `Denied` if it is outside the roots or holds secrets. Use what this returns.

        `read_only` is for plain file reads, which may also go to the host's `read_roots`. A relative path
        starts at the gateway's starting folder on `local`, and at the home folder elsewhere. Without `follow`,
        a path that ends in a symlink means the link itself.

        In a read or a plan this may cost no round trip: the host then checks the answer before it runs the next
        command, and if that was wrong, the action starts again.
        """
        await self.roots()
        path = await self._anchored(path, sudo)
        folder, name = posixpath.split(path.rstrip("/"))
        if follow or name in ("", ".", "..", "~"):
            folder, name = path, ""
        folder = folder or "."
        attempt = Attempt.current(self)
        found = attempt.traces.get((folder, sudo)) if attempt else None
        if attempt and not (found or sudo) and (guess := attempt.guess(folder)):
            with suppress(Denied, NotFound):  # no refusal rests on a guess
                await self._admit(guess, name, read_only)
                attempt.assume(folder, found := guess)
        if not found:
            found = await trace(self, folder, sudo)
            if attempt:
                attempt.traces[folder, sudo] = found
        real = await self._admit(found, name, read_only)
        if attempt and real not in self.paths:
            attempt.added_paths.add(real)
        self.paths.add(real)
        return real

    async def resolve(self, path: str) -> str:
        """The real path, with no check of the roots, as for a command's folder. `path` rules bind the call by it."""
        await self.roots()
        [real] = await real_paths(self, [path])
        self.paths.add(real)
        return real

    async def touch(self, *paths: str) -> None:
        """Have `path` rules bind this call by paths that it affects, but that need not be inside the roots."""
        if paths and self._policy.has_path_rules:
            await self.roots()
            self.paths.update(await real_paths(self, paths))

    async def may_read(self, real_path: str) -> bool:
        """Whether a file met during a search may be shown. The path must hold no symlink."""
        roots = await self.roots()
        return roots.refusal(real_path, read_only=True) is None and self._policy.allows_path(self, real_path)

    async def roots(self) -> Roots:
        """This host's home folder and roots. They are resolved once, so a link made later cannot move them."""
        if self.link.roots is None:
            self.link.roots = await self._resolve_roots()
        if stems := sorted(self._policy.stems - self.link.real_stems.keys()):
            self.link.real_stems |= zip(stems, await real_paths(self, stems), strict=True)
        return self.link.roots

    @property
    def home(self) -> str:
        """The home folder, once `roots` or `confine` has learnt it."""
        return self.link.roots.home if self.link.roots else "~"

    async def read_file(self, path: str, *, max_bytes: int = MAX_OUTPUT, sudo: bool = False) -> bytes | None:
        """A whole regular file, or None if there is none. The path must come from `confine`."""
        return await files.read_file(self, path, max_bytes, sudo)

    async def write_file(self, path: str, data: bytes, *, sudo: bool = False) -> None:
        """Replace a file with a whole, checked copy, keeping its mode and owner. The path must come from `confine`.

        For a plan with a diff and an undo, use `FileChange`.
        """
        await replacing.write_file(self, path, data, sudo)

    def keep(self, make: Callable[[Host, Executor], T]) -> T:
        """`make(host, executor)`, called once per host and gateway: a client or a cache. Its `aclose` runs at exit."""
        if make not in self.link.kept:
            self.link.kept[make] = make(self.host, self.executor)
        return cast(T, self.link.kept[make])

    async def as_root(self, argv: Sequence[str]) -> list[str]:
        """The argv that `sudo=True` would run, for a program that is started in another way."""
        return [*await root.prefix(self), *argv]

    async def _admit(self, found: Trace, name: str, read_only: bool) -> str:
        """The real path of `name` in the traced folder, or without a name, of what was traced."""
        if not found.real:
            message = f"{found.aliases[0]} on {self.name} goes through a broken link or a missing folder."
            raise NotFound(message, "Give the real path.")
        roots = await self.roots()
        real, *aliases = (posixpath.normpath(posixpath.join(path, name)) for path in (found.real, *found.aliases))
        roots.protect_targets(target for target in found.secret_targets if target.startswith("/"))
        for alias in aliases:
            if refusal := roots.secret_refusal(alias):
                raise refusal
        if refusal := roots.refusal(real, read_only=read_only):
            raise refusal
        return real

    async def _anchored(self, path: str, sudo: bool) -> str:
        """An absolute path wherever a script will resolve it. Under sudo, $HOME is root's."""
        home = (await self.roots()).home
        if self.host.is_local and not sudo:
            return path
        start = home if path.startswith("~") or not self.host.is_local else posixpath.abspath(".")
        return posixpath.join(start, "" if path == "~" else path.removeprefix("~/"))

    async def _resolve_roots(self) -> Roots:
        host = self.host
        roots = [*self.link.default_roots, *host.default_roots()] if host.roots is None else host.roots
        default_read_roots = [] if host.is_local else ["/"]
        read_roots = default_read_roots if host.read_roots is None else host.read_roots
        paths = ["~", *roots, *read_roots, *self.link.private_paths]
        found = dict(zip(paths, await places(self, paths), strict=True))
        real = {path: place.real for path, place in found.items()}
        is_own_machine = host.is_local or await is_gateways_file({p: found[p] for p in self.link.private_paths})
        are_top_level = host.is_local and host.roots is None
        return Roots(
            host=self.name,
            home=real["~"],
            roots=list(dict.fromkeys(real[path] for path in roots)),
            read_roots=[real[path] for path in read_roots],
            private=[real[path] for path in self.link.private_paths] if is_own_machine else [],
            _written=self.link.default_roots if are_top_level else roots,
            _written_read_roots=read_roots,
            _are_top_level=are_top_level,
        )

    async def _run(self, argv: Sequence[str], shown: str, options: RunOptions) -> Completed:
        attempt = Attempt.current(self)
        command = Command(
            argv,
            cwd=options.get("cwd"),
            env=options.get("env", {}),
            stdin=options.get("stdin", b""),
            timeout=options.get("timeout") or self.context.limits.timeout,
            max_bytes=options.get("max_bytes", MAX_OUTPUT),
            on_stdout=options.get("on_stdout"),
            on_stderr=options.get("on_stderr"),
            repeatable=options.get("repeatable", attempt is not None or self.readings.is_ahead),
            host_just_answered=time.monotonic() - self._answered_at < JUST_NOW_SECONDS,
        )
        sudo = options.get("sudo", False)

        async def send(command: Command) -> Completed:
            done = await (attempt.run(command) if attempt else self.executor.run(command))
            self._answered_at = time.monotonic()
            return done

        try:
            sending = partial(root.run, self, command, send) if sudo else partial(send, command)
            done = await self.readings.run(command, sudo, sending)
        except (MissingProgram, NotFound, TimedOut) as error:
            error.message = f"On {self.name}: {error.message}"
            if error.result:
                error.result = error.result.model_copy(update={"host": self.name, "command": shown})
            raise
        if sudo:
            root.raise_if_refused(self.name, argv[0], done)
        ok = options.get("ok", (0,))
        if ok is not None and done.exit_code not in ok:
            raise CommandFailed(
                f"{posixpath.basename(argv[0])} exited with code {done.exit_code} on {self.name}.",
                "Its output says why." if done.stdout or done.stderr else "It printed nothing.",
                output=done.output().model_copy(update={"host": self.name, "command": shown}),
            )
        if done.cut and "max_bytes" not in options:
            raise Failed(f"{argv[0]} printed more than {MAX_OUTPUT // 2**20} MiB on {self.name}.", "Narrow the call.")
        return done
