"""The check that what /etc/fstab mounts at boot is mounted."""

import posixpath
import shlex

from opsgate_homelab.health.findings import Checkup, HostCheck, Severity
from opsgate_homelab.system.mounts import HostMount, parse_mounts
from opsgate_homelab.system.scripts import ScriptOutput, run_scripts

# Options may hold a password, so only the two that matter leave the host.
_READ = r"""[ -r /proc/mounts ] && [ -r /etc/fstab ] || exit 0
awk 'FILENAME == "/proc/mounts" { print "mounted", "-", $2, $3, "-"; next }
$1 !~ /^#/ && NF >= 3 {
  options = "," $4 ","
  print "wanted", $1, $2, $3, (options ~ /,noauto,/ ? "noauto" : options ~ /,nofail,/ ? "nofail" : "auto")
}' /etc/fstab /proc/mounts"""


async def _fstab(checkup: Checkup, output: ScriptOutput) -> None:
    def listed(word: str) -> list[HostMount]:
        return parse_mounts(line.removeprefix(word) for line in output.lines if line.startswith(word))

    mounted = {mount.path for mount in listed("mounted ")}
    missing = [
        entry
        for entry in listed("wanted ")
        if entry.type not in ("swap", "ignore")
        and "noauto" not in entry.options
        and posixpath.normpath(entry.path) not in mounted
    ]
    if not missing:
        return
    # The kernel lists a mount by its real path, as /var/home for Fedora CoreOS's /home.
    real = await run_scripts(checkup.machine, {e.path: f"readlink -f {shlex.quote(e.path)}" for e in missing})
    for entry in missing:
        if real[entry.path].text not in mounted:
            severity: Severity = "warning" if "nofail" in entry.options else "critical"
            evidence = (
                f"/etc/fstab has {entry.source} ({entry.type}) here, and it is not mounted; "
                "what is written there lands on the disk beneath"
            )
            checkup.add(severity, "mount_missing", entry.path, evidence, "scout.logs.journal", grep=entry.path)


FSTAB = HostCheck("fstab", _READ, _fstab)
