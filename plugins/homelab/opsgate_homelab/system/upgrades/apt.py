"""An upgrade with apt."""

import re
from collections.abc import Collection

from opsgate_homelab.system.packages import LIST_UNFINISHED, parse_packages
from opsgate_homelab.system.upgrades.transaction import Installed, PackageChange, Transaction, Upgrader, Verb

# The hooks of `update` write stamps and indexes all over the host. apt downloads as the user _apt.
_REHEARSE = f"""
if [ -n "$1" ]; then
  chmod 755 "$1"; mkdir "$1/lists" "$1/cache"
  eval "$(apt-config shell lists Dir::State::Lists/d)"
  cp -a "$lists." "$1/lists"
  printf '#clear APT::Update::%s;\\n' Pre-Invoke Post-Invoke Post-Invoke-Success >"$1/config"
  set -- -c "$1/config" -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1/cache" -o "Dir::Log=$1"
else
  set --
fi
apt-get "$@" -qq update 2>&1 | sed 's/^/fetch: /'
{LIST_UNFINISHED} | sed 's/^/unfinished: /'
echo "architecture: $(dpkg --print-architecture)"
apt-get "$@" --simulate --fix-broken --verbose-versions -o Debug::NoLocking=1 dist-upgrade 2>&1 && echo solved
"""

# After an interrupted dpkg, apt refuses to start. A package that cannot be configured may be mended by its upgrade.
_UPGRADE = """export LC_ALL=C DEBIAN_FRONTEND=noninteractive UCF_FORCE_CONFFOLD=1 NEEDRESTART_MODE=l
export APT_LISTCHANGES_FRONTEND=none APT_LISTBUGS_FRONTEND=none
dpkg --force-confdef --force-confold --configure --pending
exec apt-get --quiet --yes --fix-broken -o DPkg::Lock::Timeout=600 -o Dpkg::Use-Pty=0 \\
  -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold dist-upgrade"""

# apt names a package's architecture only if it is a foreign one.
_LIST_INSTALLED = """dpkg-query -Wf '${db:Status-Status} ${Package}:${Architecture} ${Version}\\n' |
  sed -E "/^(not-installed|config-files) /d; s/^[^ ]+ //; s/:(all|$(dpkg --print-architecture)) / /" """


def parse_rehearsal(text: str, installed: Collection[Installed]) -> Transaction | None:
    lines = text.splitlines()
    if "solved" not in lines:
        return None
    packages = parse_packages("apt-get", lines, "")
    changes = [
        PackageChange(_verb(row.installed, row.available), row.name, row.installed or "", row.available)
        for row in packages
        if not row.held
    ]
    # To get past a conflict, apt may remove a package and then install it again.
    returning = {change.name for change in changes}
    removed = re.findall(r"(?m)^(?:Remv|Purg) (\S+)(?: \[(\S+)\])?", text)
    changes += [PackageChange("remove", name, old) for name, old in removed if name not in returning]
    native = "".join(re.findall(r"(?m)^architecture: (\S+)", text))
    errors = re.findall(r"(?m)^fetch: (?:E: |W: (?=Failed to fetch|GPG error|An error occurred))(.*)", text)
    return Transaction(
        sorted(set(changes)),
        held=[row.name for row in packages if row.held],
        half_configured=[name.removesuffix(f":{native}") for name in re.findall(r"(?m)^unfinished: (\S+)", text)],
        fetch_errors=[error for error in errors if not error.startswith("Some index files")],
    )


def _verb(old: str | None, new: str) -> Verb:
    if not old:
        return "install"
    return "reinstall" if old == new else "upgrade"


APT = Upgrader(_REHEARSE, parse_rehearsal, _UPGRADE, _LIST_INSTALLED)
