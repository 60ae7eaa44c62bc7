"""Print every ratio as a Markdown table. Exits with 1 if any misses its limit."""

import argparse
import asyncio
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import LAB, Bench, Skipped

NAMES = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))


async def main(names: list[str], hosts: list[str]) -> bool:
    lab_folder = Path(subprocess.check_output([LAB, "dir"], text=True).strip())
    os.environ["LAB_DIR"] = str(lab_folder)
    for name in [name for name in os.environ if name.startswith(("XDG_", "OPSGATE_", "SSH_", "DOCKER_", "GIT_"))]:
        del os.environ[name]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    missed = False
    print("| What | Against | Ours | Theirs | Ratio | Limit | |\n|---|---|--:|--:|--:|--:|---|")
    for name in names:
        with tempfile.TemporaryDirectory(prefix="bench-") as folder:
            os.environ["HOME"] = folder = os.path.realpath(folder)
            try:
                async for r in importlib.import_module(f"benchmarks.bench_{name}").measure(
                    Bench(Path(folder), hosts, lab_folder)
                ):
                    missed |= r.missed
                    figures = f"{r.ours:,.1f} {r.unit} | {r.theirs:,.1f} {r.unit} | {r.ours / r.theirs:.2f}"
                    verdict = "MISS" if r.missed else "ok" if r.limit else ""
                    print(f"| {r.name} | {r.against} | {figures} | {r.limit or ''} | {verdict} |", flush=True)
            except Skipped as reason:
                print(f"| {name} | {reason} | | | | | SKIPPED |")
    return missed


parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; default: all")
parser.add_argument("--lab-hosts", default=os.environ.get("LAB_HOSTS", "lab1,lab2,lab3"))
options = parser.parse_args()
if unknown := set(options.names) - set(NAMES):
    parser.error(f"no benchmark is named {min(unknown)}; choose from {', '.join(NAMES)}")
sys.exit(asyncio.run(main(options.names or NAMES, options.lab_hosts.split(","))))
