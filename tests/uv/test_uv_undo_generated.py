"""A random change, random later work, then the undo, beside a twin on which plain uv did only the later work."""

import random
import tomllib
from codecs import BOM_UTF8

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opsgate_uv.changes.line_endings import plain, styled_like
from opsgate_uv.changes.manifest_merge import revert_manifest
from tests.uv.support import SampleProject, append, build_wheel, offline_config, pyproject, undo_unasked

REQUIRES = {
    **{name: [] for name in ("core", "shared", "old", "spare", "idle", "extra", "new", "late", "later", "hand", "kit")},
    "base": ["core"],
    "added": ["shared"],
    "also": ["shared"],
    "leans": ["core"],
    "picky": ["old>=2"],
}
SECTIONS = [{}, {"dev": True}, {"group": "lint"}, {"optional": "fast"}]
LAYOUTS = [
    'dependencies = ["base", "idle", "old", "spare"]\n',
    'dependencies = [\n  "old",  # first\n  "base",\n  # the rest\n  "spare", "idle"\n]\n',
]
EXTRA = '\n[project.optional-dependencies]\nmore = ["extra"]\n'
BACKEND = '\n[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'


@pytest.fixture(autouse=True)
def _index(uv_env, home):
    (home / "index").mkdir()
    for name, requires in REQUIRES.items():
        for version in ("1.0", "2.0", "3.0")[: 3 if name == "old" else 2]:
            build_wheel(home / "index", name, version, requires)
    (home / ".config/uv/uv.toml").write_text(offline_config(home / "index"))


def make(folder, seed):
    """Plain, packaged or a member of a workspace, with either kind of line ending."""
    chance = random.Random(seed)
    kind, app = chance.choice(["plain", "packaged", "member"]), SampleProject(folder / "app")
    (app / "src/app").mkdir(parents=True)
    (app / "src/app/__init__.py").touch()
    text = pyproject("app").replace("dependencies = []\n", chance.choice(LAYOUTS)) + EXTRA
    text += BACKEND if kind == "packaged" else ""
    data = BOM_UTF8 + text.replace("\n", "\r\n").encode() if chance.random() < 0.3 else text.encode()
    (app / "pyproject.toml").write_bytes(data)
    if kind == "member":
        (folder / "pyproject.toml").write_text('[tool.uv.workspace]\nmembers = ["app"]\n')
    app.uv("sync", *(f"--upgrade-package={name}==1.0" for name in REQUIRES))
    app.uv("pip", "install", "kit==1.0")
    return app, SampleProject(folder) if kind == "member" else app


def a_change(chance):
    return chance.choice(
        [
            ("deps.add", {"package": "added", **chance.choice(SECTIONS)}),
            ("deps.add", {"package": ["new", "added<2" if chance.random() < 0.5 else "old>=2"]}),
            ("deps.remove", {"package": chance.choice(["base", "old", "extra"])}),
            ("deps.upgrade", {"package": chance.sample(["base", "old"], chance.randint(1, 2))}),
            ("project.set_version", {"bump": "minor"}),
            ("project.sync", {"all_extras": chance.random() < 0.5}),
        ]
    )


def unrelated_work(chance):
    def uv(*commands):
        return lambda app: [app.uv(*command.split()) for command in commands]

    def write(text):
        return lambda app: append(app / "pyproject.toml", text)

    def section():
        return chance.choice(["", "--dev", "--group=lint", "--optional=fast"])

    work = {
        "a table": write("\n[tool.ruff]\nline-length = 99\n"),
        "a comment": write("# to do\n"),
        "a dependency": uv(f"add late {section()}"),
        "a dependency, not synced": uv(f"add --no-sync later {section()}"),
        "one that shares a package with the change": uv(f"add also {section()}"),
        "one that shares a package with the project": uv("add leans core==1.0"),
        "a removal": uv("remove --no-sync spare", "sync --inexact", "pip uninstall spare"),
        "an upgrade": uv("sync --inexact --upgrade-package=idle"),
        "an install by hand": uv("pip install hand"),
    }
    return chance.sample(list(work.items()), chance.randint(1, 4))


def without_order(value):
    """uv keeps a sorted list sorted, so where it puts a requirement depends on what was there."""
    if isinstance(value, dict):
        return {key: without_order(inner) for key, inner in value.items()}
    return sorted(value) if isinstance(value, list) else value


def state(app, root):
    text = (app / "pyproject.toml").read_text("utf-8-sig")
    comments = sorted(line.partition("#")[2] for line in text.splitlines() if "#" in line)
    return without_order(tomllib.loads(text)), comments, (root / "uv.lock").read_text(), root.installed()


def seeds(quick, wide):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(quick, wide))]


@pytest.mark.sampled
@pytest.mark.parametrize("seed", seeds(4, 100))
async def test_an_undo_after_unrelated_work_ends_as_if_only_that_work_was_done(gateway, home, seed):
    chance = random.Random(f"unrelated {seed}")
    (app, root), (twin, twin_root) = make(home / "ours", seed), make(home / "twin", seed)
    action, arguments = a_change(chance)
    done = await gateway.ok(f"uv.{action}", project_path=str(app), **arguments)
    work = unrelated_work(chance)
    print(action, arguments, [name for name, _ in work])
    for _, do in work:
        do(app)
        do(twin)
    assert not (await undo_unasked(gateway, done)).get("warnings")
    assert state(app, root) == state(twin, twin_root)
    if "a dependency, not synced" not in dict(work):
        app.uv("pip", "check")


OVERLAPS = [
    ("deps.add", {"package": "added"}, "add added<2"),
    ("deps.upgrade", {"package": "old<3"}, "add picky"),
    ("project.set_version", {"bump": "minor"}, "version 5.0"),
    ("project.sync", {}, "pip install kit==2.0"),
    ("deps.remove", {"package": "old"}, "add old>=2"),
    ("deps.upgrade", {"package": "old<3"}, "sync --inexact --upgrade-package=old"),
    ("deps.upgrade", {"package": "old<3"}, "pip install picky"),
]


@pytest.mark.sampled
@pytest.mark.parametrize("seed", seeds(len(OVERLAPS), 42))
async def test_an_undo_after_overlapping_work_asks_and_can_itself_be_undone(gateway, home, seed):
    chance = random.Random(f"overlapping {seed}")
    app, root = make(home / "ours", seed)
    start = state(app, root)
    action, arguments, overlap = OVERLAPS[seed % len(OVERLAPS)]
    done = await gateway.ok(f"uv.{action}", project_path=str(app), **arguments)
    append(app / "pyproject.toml", "\n[tool.mypy]\nstrict = true\n")
    app.uv(*overlap.split())
    for _, do in unrelated_work(chance)[: seed // len(OVERLAPS)]:
        do(app)
    later = (app / "pyproject.toml").read_bytes(), state(app, root)

    question = (await gateway.call("gateway.undo.apply", id=done["undo"])).question
    assert "Later work is lost" in question.text and "can be undone" in question.text
    undone = await gateway.ok("gateway.undo.apply", id=done["undo"])
    manifest, *_, installed = state(app, root)
    assert manifest["tool"]["mypy"] == {"strict": True} and manifest["project"]["version"] == "0.1.0"
    assert "added" not in installed and (installed["kit"], "old" in installed) == (start[3]["kit"], True)
    assert action != "deps.upgrade" or installed["old"] == "1.0"
    app.uv("lock", "--check")
    await undo_unasked(gateway, undone)
    assert ((app / "pyproject.toml").read_bytes(), state(app, root)) == later


def test_a_later_line_stays_in_the_table_that_the_change_began():
    before = pyproject("app").encode()
    written = before + b'\n[tool.uv.sources]\nours = { path = "ours" }\n'
    merged, lost = revert_manifest(before, written, written + b'later = { path = "later" }\n', script=False)
    assert (merged, lost) == (before + b'\n[tool.uv.sources]\nlater = { path = "later" }\n', [])


def test_a_package_declared_again_keeps_the_source_that_the_change_gave_it():
    source, group = '[tool.uv.sources]\nlib = { path = "lib" }\n', '[dependency-groups]\ndev = ["lib"]\n'
    texts = pyproject("app"), pyproject("app", ["lib"], source), pyproject("app", ["lib"], source + group)
    merged = revert_manifest(*(text.encode() for text in texts), script=False)
    assert merged == (pyproject("app", [], source + group).encode(), [])


def test_a_comment_on_the_line_that_goes_is_lost_work():
    texts = [pyproject("app").replace("[]", items) for items in ("[]", '[\n  "a",\n]', '[\n  "a",  # why\n]')]
    merged, lost = revert_manifest(*(text.encode() for text in texts), script=False)
    assert (tomllib.loads(merged.decode()), lost) == (tomllib.loads(texts[0]), ["the comment # why"])


def test_a_requirement_that_goes_back_keeps_its_comment():
    lists = ['[\n  "a",  # why\n  "b",\n]', '[\n  "a>=2", # why\n  "b",\n]', '[\n    "a>=2", # why\n]']
    merged, lost = revert_manifest(*(pyproject("app").replace("[]", items).encode() for items in lists), script=False)
    assert (merged.decode(), lost) == (pyproject("app").replace("[]", '[\n    "a", # why\n]'), [])


def test_no_empty_group_is_left_that_the_old_lock_would_not_fit():
    before, written = pyproject("app"), pyproject("app", ["a"])
    now = written + '\n[dependency-groups]\ndev = ["b"]\n'
    merged, lost = revert_manifest(*(t.encode() for t in (before, written, now)), script=False, all_dependencies=True)
    assert (tomllib.loads(merged.decode()), lost) == (tomllib.loads(before), ["b in dependency-groups.dev"])


@settings(max_examples=50)
@given(st.lists(st.sampled_from([b"\n", b"\r\n"]), min_size=1, max_size=6), st.integers(0, 6))
def test_lines_that_an_edit_leaves_alone_keep_their_own_endings(endings, at):
    lines = [b"same" + ending for ending in endings]
    edited = styled_like(b"".join(lines), plain(b"".join([*lines[:at], b"new\n", *lines[at:]])))
    assert [line for line in edited.splitlines(keepends=True) if b"new" not in line] == lines
