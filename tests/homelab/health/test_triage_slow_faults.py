"""What breaks later if nobody looks: certificates, mounts, packages and stack files. And triage by name."""

import shlex
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.homelab.compose.stacks import service
from tests.homelab.health.test_triage import found

# It serves /srv/tri-tls/NAME.pem for the name that is asked for, and logs each name.
TLS_SERVER = """
import socket, ssl
def context(name):
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    made.load_cert_chain(f"/srv/tri-tls/{name}.pem")
    return made
def choose(connection, name, _):
    print(name, file=open("/srv/tri-tls/asked", "a"), flush=True)
    connection.context = context(name)
first = context("localhost")
first.sni_callback = choose
server = socket.create_server(("", 18443))
while True:
    try:
        first.wrap_socket(server.accept()[0], server_side=True).close()
    except OSError:
        pass
"""
LISTENS = "timeout 20 sh -c 'until {}; do sleep 0.1; done'"


def certificate(name, *, left, age=timedelta(days=80)):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject, issuer = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (name, "Test CA"))
    made = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - age, now + left)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return made.sign(key, hashes.SHA256()).public_bytes(pem) + secret


@pytest.fixture
def serve_tls(lab):
    def install(name, **times):
        lab.sh(lab.one, f"mkdir -p /srv/tri-tls; cat >/srv/tri-tls/{name}.pem", stdin=certificate(name, **times))

    install("localhost", left=timedelta(days=3, hours=1))
    start = f"systemd-run --collect --unit tri-tls python3 -c {shlex.quote(TLS_SERVER)}"
    lab.sh(lab.one, f"{start}; {LISTENS.format('ss -ltn | grep -q :18443')}")
    yield install
    lab.sh(lab.one, "systemctl stop tri-tls; rm -r /srv/tri-tls")


async def follow(gateway, finding):
    reply = await gateway.gateway.call(finding["next"]["tool"], finding["next"]["arguments"])
    assert not reply.is_error, reply.text
    return reply.text


async def test_certificates_by_port_and_by_site(lab, admin, make_gateway, docker, serve_tls, round_trips):
    serve_tls("old.example.com", left=timedelta(days=-2))
    serve_tls("fine.example.com", left=timedelta(days=40))
    serve_tls("hourly.example.com", left=timedelta(hours=6), age=timedelta(hours=6))
    relay = "for port in 443 81 3306; do nc -ll -p $port -e nc host 18443 & done; wait"
    proxy = docker.run("proxy", "--add-host host:host-gateway -p 18444:443 -p 18445:81 -p 18446:3306", relay)
    rule = "traefik.http.routers.a.rule=Host(`old.example.com`) || Host(`fine.example.com`)"
    app = docker.run("app", f"--label '{rule}' --label caddy=hourly.example.com")

    async def certificates(gateway, **arguments):
        report = await gateway.ok("scout.triage", **arguments)
        return [row for row in report["items"] if row["kind"] == "certificate"]

    expired, soon = await certificates(admin)  # and nothing from the database's port, which is left alone
    assert (expired["severity"], expired["subject"], soon["severity"]) == ("critical", proxy, "warning")
    assert "old.example.com on port 18444 expired 2 d ago" in expired["evidence"]
    assert "on port 18445 expires in 3 d" in soon["evidence"]
    assert "fine.example.com" in lab.sh(lab.one, "cat /srv/tri-tls/asked; rm /srv/tri-tls/asked")
    with round_trips.counting():
        assert len(await certificates(admin)) == 2
    assert round_trips.count <= 4
    assert "EXPIRED" in await follow(admin, expired)
    assert [row["next"] for row in await certificates(admin, name=app)] == [expired["next"]]

    serve_tls("old.example.com", left=timedelta(days=60))
    assert [row["next"] for row in await certificates(make_gateway(lab.config(lab.one)))] == [soon["next"]]
    assert "fine.example.com" not in lab.sh(lab.one, "cat /srv/tri-tls/asked"), "a sound one is remembered"

    by_unit = await admin.ok("scout.triage", name="TRI-TLS")
    assert [port["port"] for port in by_unit["details"][0]["ports"]] == [18443]
    assert ("certificate", "tri-tls.service") in found(by_unit)


FSTAB = r"""
# /dev/sdx /mnt/tri-comment ext4 defaults 0 0
UUID=0000 /mnt/tri-data ext4 defaults 0 2
//nas/films /mnt/tri-my\040films cifs password=hunter22,nofail
/dev/sr0 /mnt/tri-disc udf user,noauto 0 0
/tri-swapfile /mnt/tri-swap swap sw 0 0
tmpfs /mnt/tri-there/ tmpfs defaults 0 0
tmpfs /mnt/tri-link tmpfs defaults 0 0
"""


async def test_a_mount_that_fstab_wants_and_the_host_lacks(lab, admin, busybox):
    mount = "mkdir /mnt/tri-there; mount -t tmpfs tmpfs /mnt/tri-there; ln -s tri-there /mnt/tri-link"
    lab.sh(lab.one, f"cp -p /etc/fstab /tmp/tri-fstab; cat >>/etc/fstab; {mount}", stdin=FSTAB)
    try:
        reports = [await gateway.ok("scout.triage") for gateway in (admin, busybox)]
    finally:
        lab.sh(lab.one, "cat /tmp/tri-fstab >/etc/fstab; umount /mnt/tri-there; rm -r /mnt/tri-* /tmp/tri-fstab")
    for report in reports:
        severities = {key: row["severity"] for key, row in found(report).items()}
        assert severities == {
            ("mount_missing", "/mnt/tri-data"): "critical",
            ("mount_missing", "/mnt/tri-my films"): "warning",
        }
        assert "hunter22" not in str(report)
    await follow(admin, found(reports[0])["mount_missing", "/mnt/tri-data"])


BROKEN_PACKAGE = r"""mkdir -p /tmp/tri-deb/DEBIAN; cd /tmp/tri-deb
printf 'Package: tri-demo\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: a\n' >DEBIAN/control
printf '#!/bin/sh\ntest -e /tmp/tri-deb/repaired\n' >DEBIAN/postinst; chmod 755 DEBIAN/postinst
dpkg-deb -b . /tmp/tri-deb.deb; dpkg --log /dev/null -i /tmp/tri-deb.deb; touch repaired"""
HOLD_LOCK = "import fcntl, time; fcntl.lockf(held := open('/var/lib/dpkg/lock-frontend', 'w'), 2); time.sleep(99)"


async def test_a_half_configured_package_is_a_finding_unless_dpkg_is_at_work(lab, admin):
    try:
        lab.sh(lab.one, BROKEN_PACKAGE)
        finding = found(await admin.ok("scout.triage"), lab.one)["packages_unfinished", lab.one]
        assert "tri-demo (half-configured)" in finding["evidence"]
        is_held = LISTENS.format("grep -q :$(stat -c %i /var/lib/dpkg/lock-frontend) /proc/locks")
        lab.sh(lab.one, f"systemd-run --collect --unit tri-lock python3 -c {shlex.quote(HOLD_LOCK)}; {is_held}")
        assert "packages (dpkg is at work)" in await admin.text("scout.triage")
        lab.sh(lab.one, "systemctl stop tri-lock")
        repair = dict(finding["next"]["arguments"])
        await admin.ok(f"scout.{repair.pop('action')}", **repair)
        assert "packages_unfinished" not in await admin.text("scout.triage")
    finally:
        lab.sh(lab.one, "systemctl stop tri-lock; dpkg --log /dev/null -P tri-demo; rm -r /tmp/tri-deb*")


async def test_stack_files_that_were_edited_and_not_applied(lab, admin, make_gateway, project, round_trips):
    services = {
        "web": service(env_file="app.env", network_mode="none", environment={"MODE": "${MODE}"}),
        "db": service(network_mode="none"),
        "tools": service(profiles=["rarely"]),
    }
    shop = project("shop").write("app.env", "A=1\n").write(".env", "MODE=a\n").define(services).up()

    async def finding(gateway=admin):
        return found(await gateway.ok("scout.triage"), shop.name).get(("stack_unapplied", shop.name))

    shop.sh("touch app.env; printf '\\n# a comment\\n' | tee -a compose.yaml .env")
    assert await finding() is None
    shop.write("app.env", "A=2\n")
    with round_trips.counting():
        edited = await finding()
    assert round_trips.count <= 4
    assert edited["severity"] == "warning" and edited["evidence"].endswith("running an older definition: web")
    ids = shop.ids()
    assert "recreate" in await follow(admin, edited) and shop.ids() == ids

    rule = {"match": "scout.*", "path": shop.folder, "do": "deny"}
    guarded = make_gateway(lab.config(lab.one, policy={"rules": [rule]}))
    assert f"the files of {shop.name} (closed to this call)" in await guarded.text("scout.triage")

    shop.write("app.env", "A=1\n").write(".env", "")
    assert f"the files of {shop.name} (they use variables that no file sets)" in await admin.text("scout.triage")
    shop.write(".env", "MODE=a\n").define({"web": services["web"], "cache": service()})
    assert (await finding())["evidence"].endswith("no longer defined: db; defined, with no container: cache")
    shop.write("compose.yaml", "services: {web: [hunter22")
    assert "rejects" in (evidence := (await finding())["evidence"]) and "hunter22" not in evidence
    shop.define(services)
    assert await finding() is None


async def test_by_name_in_any_case_with_ports_and_errors_that_chatter_hides(lab, admin, docker, round_trips):
    script = "for n in 1 2 3; do echo ERROR: try $n with $DB_PASSWORD; done; echo WARN; seq 50; exec httpd -f -p 8096"
    name = docker.run("jellyfin", "-e DB_PASSWORD=hunter2222 -p 18096:8096 -p 18920:8920", script)
    dead = docker.run("dead", "-p 18097:8096", "echo db: connection refused; exec sleep 999")
    lab.sh(lab.one, LISTENS.format("busybox wget -qO- 127.0.0.1:18096 2>&1 | grep -q 404"))
    report = await admin.ok("scout.triage", name=name.upper())
    [detail] = report["details"]
    assert (detail["name"], report["items"], detail["log"][-1]) == (name, [], "50")
    assert [(port["status"], port["hangs_up"]) for port in detail["ports"]] == [(404, False), (None, True)]
    [error] = detail["recent_errors"]
    assert error.startswith("3 times, last ") and error.endswith("ERROR: try 1 with [masked]")
    with round_trips.counting():
        await admin.ok("scout.triage", name=name)
    assert round_trips.count <= 4
    text = await admin.text("scout.triage", name=dead)
    assert "port_dead" in text and "nothing answers on port 18097" in text and "ago: db: connection refused" in text
