"""opsgate's own log, which is masked like an answer."""

import logging

from opsgate.output.masking import Masker


class _MaskedLog(logging.Formatter):
    def __init__(self, masker: Masker) -> None:
        super().__init__("%(name)s: %(message)s")
        self._masker = masker

    def format(self, record: logging.LogRecord) -> str:
        return self._masker.text(super().format(record))


def log_to_stderr(masker: Masker) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_MaskedLog(masker))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
