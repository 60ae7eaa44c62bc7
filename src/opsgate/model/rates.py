import math
import time


class RateLimit:
    """A token bucket that holds a minute's worth."""

    def __init__(self, per_minute: int) -> None:
        self._most = self._left = float(per_minute)
        self._at = time.monotonic()

    def take(self) -> int:
        """0, or else the seconds until there is one to take."""
        now = time.monotonic()
        self._left, self._at = min(self._most, self._left + (now - self._at) * self._most / 60), now
        if self._left < 1:
            return math.ceil((1 - self._left) * 60 / self._most)
        self._left -= 1
        return 0
