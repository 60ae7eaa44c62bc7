"""A real PostgreSQL and a real SQLite database, which are being written to while they are backed up."""

import pytest

from tests.homelab.backup.sites import started_at
from tests.homelab.compose.stacks import service, until

IMAGE = "localhost/databases:1"
BIN = "/usr/lib/postgresql/17/bin"
POSTGRES = f"""
chown postgres /data; chmod 700 /data
as="setpriv --reuid postgres --regid postgres --clear-groups"
[ -e /data/PG_VERSION ] || {{ $as {BIN}/initdb -D /data --no-sync -k --wal-segsize=1 --locale=C; sync; }}
echo 'host all all all trust' >>/data/pg_hba.conf
exec $as {BIN}/postgres -D /data -h '*' -k '' -c shared_buffers=1MB -c max_wal_size=8MB -c min_wal_size=2MB
"""
PSQL = f"{BIN}/psql -h db -U postgres -qtA"
TABLE = "create table if not exists t (n integer primary key, start text, pad text);"
ADD_ROW = f"insert into t select coalesce(max(n), 0) + 1, '$$start', '{'x' * 500}' from t;"
ROWS = "select count(*), max(n), min(start) from t where start = (select start from t where n = 1)"
"""Those of the writer's first start, so that none which it adds after a restore counts."""


def writer(first, program):
    return f'start=$$(date +%s%N); {{ echo "{first}"; while echo "{ADD_ROW}"; do sleep 0.01; done; }} | {program}'


@pytest.fixture(scope="module")
def databases(lab, lab_kind):
    lab.sh(lab.one, f"docker import /images/databases-*.tar {IMAGE}")
    yield
    lab.sh(lab.one, f"docker rmi -f {IMAGE}")


@pytest.mark.one_kind("old")
@pytest.mark.parametrize("way", ["stopped", "zfs"])
async def test_after_a_restore_each_is_sound_and_has_every_row_committed_before(databases, site, way):
    postgres, sqlite = "data", "./sqlite"
    if way == "zfs":
        parent = site.dataset("app")
        site.sh(f"zfs create {parent[1:]}/sqlite")
        postgres, sqlite = f"{parent}/postgres", f"{parent}/sqlite"
    ready = {"test": ["CMD", f"{BIN}/pg_isready", "-h", "127.0.0.1"], "interval": "500ms", "retries": 200}
    db = service(IMAGE, POSTGRES.replace("$", "$$"), volumes=[f"{postgres}:/data"], healthcheck=ready)
    app = site.project("app").define(
        {
            "db": db | {"stop_signal": "SIGINT", "stop_grace_period": "30s"},
            "writer": service(IMAGE, writer(TABLE, PSQL), depends_on={"db": {"condition": "service_healthy"}}),
            "lite": service(
                IMAGE, writer(f"pragma journal_mode=wal; {TABLE}", "sqlite3 /d/db"), volumes=[f"{sqlite}:/d"]
            ),
        },
        volumes={"data": {}},
    )
    app.up()

    def rows():
        """For each database: how many, the highest, and when their writer started."""
        postgres = site.inside(app, f'{PSQL} -c "{ROWS}" || true', name="db")
        sqlite = site.inside(app, f"sqlite3 -cmd '.timeout 9000' /d/db '{ROWS}' || true", name="lite")
        return [[int(number or 0) for number in (answer or "||").split("|")] for answer in (postgres, sqlite)]

    await until(lambda: min(rows())[0] > 50)
    ops, committed, before = site.gateway(), rows(), started_at(app)
    made = await ops.ok("flux.backup.create", **app.at)
    assert ("temporary snapshot" in made["effects"][-1]) == (way == "zfs") == (started_at(app) == before)
    assert "opsgate" not in site.sh("zfs list -t all")
    drill = await ops.ok("flux.backup.verify", **app.at, wait_seconds=2)
    assert drill["services"][0] == {"name": "db", "health": "healthy"}

    app.sh("docker compose down --volumes")
    site.sh(f"rm -rf {app.folder}" + (f" {postgres} {sqlite}/*" if way == "zfs" else ""))
    await ops.ok("flux.backup.restore", project=app.name, wait_seconds=1)
    for (count, highest, start), (count_then, _, start_then) in zip(rows(), committed, strict=True):
        assert count == highest >= count_then and start == start_then
    site.inside(app, f"{BIN}/pg_amcheck -h db -U postgres -d postgres --install-missing --heapallindexed", name="db")
    assert site.inside(app, "sqlite3 -cmd '.timeout 9000' /d/db 'pragma integrity_check'", name="lite") == "ok"
