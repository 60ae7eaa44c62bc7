import pytest

from tests.hug.repos import IDENTITY, Folder, Hug


@pytest.fixture
def empty(home, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    (home / ".gitconfig").write_text(IDENTITY)
    return Folder.init(home / "app")


@pytest.fixture
def repo(empty):
    empty.commit("first", {"a.txt": "one\n", "b.txt": "bee\n", ".gitignore": "*.log\n"})
    empty.commit("second", {"a.txt": "two\n", "src/c.txt": "sea\n"})
    empty.commit("third", {"a.txt": "three\n"})
    return empty


@pytest.fixture
def messy(repo):
    """With every kind of uncommitted work."""
    repo.write("b.txt", "staged\n")
    repo.write("new.txt", "added\n")
    repo.git("add", "-A")
    repo.write("b.txt", "staged, then edited\r\n", 0o600)
    repo.write("notes/todo.txt", "untracked\n", 0o750)
    repo.write("debug.log", "ignored\n")
    repo.write("intended.txt")
    repo.git("add", "-N", "intended.txt")
    (repo.path / "link").symlink_to("nowhere")
    return repo


@pytest.fixture
def origin(repo, home):
    """A bare remote that has all of main."""
    remote = Folder.init(home / "origin.git", "--bare")
    repo.git("remote", "add", "origin", remote.path)
    repo.git("push", "-q", "-u", "origin", "main")
    return remote


@pytest.fixture
def hug(gateway, empty):
    return Hug(gateway, cwd=str(empty.path))
