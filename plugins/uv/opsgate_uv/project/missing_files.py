"""Installed packages that lack files which their RECORD lists."""

from dataclasses import dataclass

from opsgate import Machine
from opsgate_uv.inputs import canonical

# Prints `FOLDER/COUNT/PATH` for each .dist-info folder in the environment "$1" whose package lacks files: how many,
# and the first. The shell reads a byte at a time, so awk first rules out the files that one `find` has seen.
# A row of RECORD is CSV: a path, a hash and a size. Bytecode does not count, since Python writes it again.
_FIND_MISSING = r"""
unseen='
/^\.\// { seen[substr($0, 3)]; next }
/\.dist-info\/RECORD$/ {
  record = $0; folder = substr(record, 1, length(record) - 6)
  if (!(record in seen)) print folder record
  while ((getline path <record) > 0) {
    if (!sub(/,[^,]*,[^,]*$/, "", path)) continue
    if (path ~ /^".*"$/) { path = substr(path, 2, length(path) - 2); gsub(/""/, "\"", path) }
    if (!(path in seen) && path !~ /\.pyc$/) print folder path
  }
  close(record)
}'
tally='
$1 != folder { if (count) print folder "/" count "/" first; folder = $1; first = substr($0, length($1) + 2); count = 0 }
{ count++ }
END { if (count) print folder "/" count "/" first }'
for site in "$1"/lib/*/site-packages; do
  cd "$site" 2>/dev/null || continue
  {
    find . -name __pycache__ -prune -o -type f -print 2>/dev/null
    for d in *.dist-info; do [ -d "$d" ] && printf '%s/RECORD\n' "$d"; done
  } | LC_ALL=C awk "$unseen" | while IFS= read -r line; do
    [ -e "${line#*/}" ] || printf '%s\n' "$line"
  done | LC_ALL=C awk -F/ "$tally" || exit
done
"""


@dataclass(frozen=True)
class MissingFiles:
    count: int
    first: str
    """As RECORD has it, which is from site-packages."""

    def __str__(self) -> str:
        return self.first if self.count == 1 else f"{self.first} and {self.count - 1} more"


async def find_missing_files(machine: Machine, environment_path: str) -> dict[str, MissingFiles]:
    """By package. It takes one command, and starts no Python."""
    done = await machine.shell(_FIND_MISSING, environment_path)
    rows = (line.split("/", 2) for line in done.text.split("\n")[:-1])
    return {canonical(folder.partition("-")[0]): MissingFiles(int(count), first) for folder, count, first in rows}
