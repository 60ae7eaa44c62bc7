"""The check for packages that dpkg began to install and did not finish. Until it does, apt refuses to work."""

from opsgate_homelab.health.findings import Checkup, HostCheck, NotChecked
from opsgate_homelab.system.formatting import counted
from opsgate_homelab.system.scripts import ScriptOutput

MOST_NAMED = 5

# Packages pass through these states in every upgrade, during which apt or dpkg holds a lock.
_READ = r"""command -v dpkg-query >/dev/null || exit 0
for inode in $(stat -c %i /var/lib/dpkg/lock-frontend /var/lib/dpkg/lock 2>/dev/null); do
  sed -n "/:$inode /s/.*/busy/p" /proc/locks 2>/dev/null
done
dpkg-query -Wf '${Status} ${Package}\n' 2>/dev/null |
  awk '$3 ~ /^(half-|unpacked|triggers-)/ { print "unfinished", $4, $3 }'"""


async def _packages(checkup: Checkup, output: ScriptOutput) -> None:
    unfinished = [line.split()[1:] for line in output.lines if line.startswith("unfinished ")]
    if not unfinished:
        return
    if "busy" in output.lines:
        raise NotChecked("dpkg is at work")
    named = ", ".join(f"{name} ({state})" for name, state in unfinished[:MOST_NAMED])
    evidence = f"dpkg did not finish {counted(len(unfinished), 'package')}: {named}"
    if len(unfinished) > MOST_NAMED:
        evidence += " and more"
    host = checkup.machine.name
    repair = {"command": "dpkg --configure -a"}
    if checkup.machine.host.sudo:
        repair["sudo"] = "true"
    checkup.add("warning", "packages_unfinished", host, evidence, "scout_write.exec", **repair)


PACKAGES = HostCheck("packages", _READ, _packages)
