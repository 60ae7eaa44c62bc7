"""The hug plugin's MCP prompts."""

from opsgate import Prompt

REVIEW_AND_COMMIT = """
Review my uncommitted work, and commit it.

1. Call {hug.repo.status}. Stop and tell me if there is nothing to commit, or a merge or rebase is under way.
2. Read the changes with {hug.repo.diff}, both staged and unstaged, and look at the untracked files.
3. If you see a likely bug, leftover debugging, a generated file or a secret (shown as [masked]), tell me and wait.
4. Read a few messages with {hug.repo.log}, and write in their style.
5. Call {hug.w.commit} once for each separate change, naming its paths. Do not amend, and do not push.
6. Report each commit with its undo id, and whatever you left out.
"""

PROMPTS = [
    Prompt(
        "review_and_commit",
        "Review the uncommitted changes in a repository, and commit them",
        REVIEW_AND_COMMIT,
        {"cwd": "The repository's folder", "host": "Default: this machine"},
    )
]
