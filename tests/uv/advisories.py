"""A vulnerability service on loopback, with the two requests of OSV's API that `uv audit` makes."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from packaging.version import Version

MODIFIED = "2026-01-01T00:00:00Z"


class AdvisoryService(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.advisories = {}
        self.status = 200

    @property
    def config(self):
        """The part of a gateway's config that points at it."""
        return {"plugins": {"uv": {"audit_url": f"http://127.0.0.1:{self.server_port}/osv"}}}

    def publish(self, id_, name, *ranges):
        """Each range is the first affected version and the first fixed one, which may be None."""
        self.advisories[id_] = name, ranges

    def matches(self, query):
        version = Version(query["version"])
        return [
            {"id": id_, "modified": MODIFIED}
            for id_, (name, ranges) in self.advisories.items()
            if name == query["package"]["name"]
            and any(Version(first) <= version and (not fixed or version < Version(fixed)) for first, fixed in ranges)
        ]

    def record(self, id_):
        name, ranges = self.advisories[id_]
        events = []
        for first, fixed in ranges:
            events += [{"introduced": first}, {"fixed": fixed}] if fixed else [{"introduced": first}]
        affected = {"package": {"name": name, "ecosystem": "PyPI"}, "ranges": [{"type": "ECOSYSTEM", "events": events}]}
        return {"id": id_, "modified": MODIFIED, "summary": f"A flaw in {name}", "affected": [affected]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        queries = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["queries"]
        if self.path != "/osv/v1/querybatch":
            return self.send_error(404)
        return self._answer({"results": [{"vulns": self.server.matches(query)} for query in queries]})

    def do_GET(self):
        self._answer(self.server.record(self.path.removeprefix("/osv/v1/vulns/")))

    def _answer(self, value):
        body = json.dumps(value).encode()
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def advisory_service():
    with AdvisoryService() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
