"""The stacks of the saved sample in saved/stacks.json, for the script that wrote it and for its test."""

import json

from tests.promises.samples import BUSYBOX, IMAGE, STACKS, Server

REPOSITORY = f"{STACKS}/restic"
RESTIC_PASSWORD = "sample-password"


def config(lab, state_dir):
    """Its hosts are `nas` and `pi`."""
    hosts = [
        {"name": name, "address": address, "sudo": True, "roots": [STACKS]}
        for name, address in (("nas", lab.one), ("pi", lab.two))
    ]
    made = lab.config(*hosts, state_dir=state_dir, limits={"undo_days": 365_000})
    made["plugins"]["homelab"]["backup"] = {"repository": REPOSITORY, "password": "{{secret:restic}}"}
    return made


class StackServer(Server):
    def __init__(self, lab, host):
        super().__init__(lab)
        self._host = host

    def sh(self, script, **options):
        return self._lab.sh(self._host, script, **options).strip()

    def write(self, word, mode="first", data="first"):
        """The stack saved-sample-WORD, with a setting and a file of data. Returns its Compose command."""
        web = {"image": IMAGE, "init": True, "env_file": ".env", "volumes": [BUSYBOX, "./data:/data"]}
        folder = f"{STACKS}/saved-sample-{word}"
        files = f"cat >compose.yaml; echo MODE={mode} >.env; echo {data} >data/file; chown -R ops: {STACKS}"
        self.sh(f"mkdir -p {folder}/data; cd {folder}; {files}", stdin=json.dumps({"services": {"web": web}}))
        return f"cd {folder} && docker compose"

    def start(self, word, **contents):
        self.sh(f"{self.write(word, **contents)} up -d")

    def seen(self, word):
        """The version, setting and data that its container has. Empty unless it runs."""
        script = "echo $VERSION $MODE; /busybox cat /data/file"
        return self.sh(f"docker exec saved-sample-{word}-web-1 /busybox sh -c '{script}'", check=False).split()
