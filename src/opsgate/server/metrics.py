"""`/metrics`: this process's calls, for Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import Response

from opsgate.state.audit import AuditEntry

BUCKETS = (0.005, 0.025, 0.1, 0.5, 1, 5, 30, 120, 600)
MAX_ACTIONS = 1000
"""An upstream may rename its tools without end, and each name would be a series for ever."""
NOT_ERRORS = ("ok", "planned", "unchanged", "cancelled", "approval_required")


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._calls = Counter("opsgate_calls", "Calls that have ended", ["action", "outcome"], registry=registry)
        self._errors = Counter("opsgate_errors", "Calls that failed or were denied", ["action"], registry=registry)
        self._seconds = Histogram(
            "opsgate_call_seconds", "How long calls took", ["action"], buckets=BUCKETS, registry=registry
        )
        self._actions: set[str] = set()

    def observe(self, entry: AuditEntry) -> None:
        if len(self._actions) < MAX_ACTIONS:
            self._actions.add(entry.action)
        action = entry.action if entry.action in self._actions else "other"
        self._calls.labels(action, entry.outcome).inc()
        self._errors.labels(action).inc(entry.outcome not in NOT_ERRORS)
        self._seconds.labels(action).observe(entry.seconds or 0)

    async def page(self, request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(self._registry), headers={"Content-Type": content_type})
