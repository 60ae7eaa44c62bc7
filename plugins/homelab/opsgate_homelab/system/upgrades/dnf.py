"""An upgrade with dnf 4 or dnf5."""

import re
from collections.abc import Collection

from opsgate_homelab.system.upgrades.transaction import Installed, PackageChange, Transaction, Upgrader, Verb

# Root's cache is `system_cachedir` to dnf5, and `cachedir` to dnf 4. A copy of its lists spares most of the download.
_REHEARSE = """
if [ -n "$1" ]; then
  mkdir "$1/cache"
  (cd {cache} && tar -cf - --exclude='*.rpm' --exclude='*.pid' .) 2>/dev/null | tar -xf - -C "$1/cache" 2>/dev/null
  set -- "--setopt=cachedir=$1/cache" "--setopt=system_cachedir=$1/cache" "--setopt=logdir=$1" {more}
else
  set --
fi
{dnf} "$@" --refresh --assumeno upgrade 2>&1
"""

# Where a package does not mark a config file `noreplace`, rpm moves the owner's aside. This swaps the two.
_UPGRADE = """export LC_ALL=C; began=$(mktemp)
{dnf} --assumeyes '--setopt=*.metadata_expire=-1' upgrade; code=$?
rpm -qac | while IFS= read -r file; do
  [ -e "$file.rpmsave" ] && [ -n "$(find "$file.rpmsave" -cnewer "$began")" ] || continue
  mv "$file" "$file.rpmnew" && mv "$file.rpmsave" "$file" && echo "$file created as $file.rpmnew"
done
rm "$began"; exit $code"""

# rpm keeps each signing key as a package, and dnf imports one when it first needs it.
_LIST_INSTALLED = "rpm -qa --qf '%{NAME} %{EVR}\\n' | sed '/^gpg-pubkey /d; s/ 0:/ /'"

_VERBS: dict[str, Verb] = {
    "Upgrading": "upgrade",
    "Installing": "install",
    "Reinstalling": "reinstall",
    "Downgrading": "downgrade",
    "Removing": "remove",
}
# dnf 4 wraps a row after a long name or version.
_ROW = re.compile(
    r"^(?P<heading>[A-Z][a-z]+)\b.*:$"
    r"|^ +replacing +(?P<replaced>\S+?)(?:\.\w+| +\w+) +(?:0:)?(?P<old>\S+-\S+)(?: .*)?$"
    r"|^ (?P<name>\S+)\s+\w+\s+(?:0:)?(?P<version>\S+-\S+)\s+\S+\s+[\d.]+ +\w* *$",
    re.MULTILINE,
)
_FETCH_ERROR = re.compile(r"(?m)^(?:>>> (?=Curl error|Status code)|Error: (?=Failed to download metadata))(.*)")


def parse_rehearsal(text: str, installed: Collection[Installed]) -> Transaction | None:
    """dnf exits 1 both when it fails and when its question is answered with no."""
    table, has_summary, _ = text.partition("\nTransaction Summary")
    if not has_summary and "Nothing to do" not in text:
        return None
    versions = dict(sorted(installed))
    changes, held, replaced, heading = [], [], [], ""
    for row in _ROW.finditer(table):
        heading = row["heading"] or heading
        if row["replaced"]:
            replaced.append(Installed(row["replaced"], row["old"]))
        elif row["name"] and heading == "Skipping":
            held.append(row["name"])
        elif row["name"] and heading == "Removing":
            changes.append(PackageChange("remove", row["name"], row["version"]))
        elif row["name"] and (verb := _VERBS.get(heading)):
            old = "" if verb == "install" else versions.get(row["name"], "")
            changes.append(PackageChange(verb, row["name"], old, row["version"]))
    staying = {change.name for change in changes if change.new}
    changes += [PackageChange("remove", name, old) for name, old in replaced if name not in staying]
    if has_summary and not (changes or held):
        return None
    errors = [re.sub(r" \[.*", "", error) for error in _FETCH_ERROR.findall(text)]
    return Transaction(sorted(set(changes)), sorted(set(held)), fetch_errors=list(dict.fromkeys(errors)))


def _upgrader(dnf: str, cache: str, more: str = "") -> Upgrader:
    rehearse = _REHEARSE.format(dnf=dnf, cache=cache, more=more)
    return Upgrader(rehearse, parse_rehearsal, _UPGRADE.format(dnf=dnf), _LIST_INSTALLED)


DNF4 = _upgrader("dnf", "/var/cache/dnf", "--color=never")
DNF5 = _upgrader("dnf5", "/var/cache/libdnf5")
