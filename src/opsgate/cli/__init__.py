"""The `opsgate` command."""

import gc


def main() -> None:
    # Start-up makes many objects and frees few, so collecting then only costs time. Reading the config resumes it.
    gc.disable()
    from opsgate.cli.app import app

    app(prog_name="opsgate")
