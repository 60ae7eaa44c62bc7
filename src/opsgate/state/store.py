"""All that a gateway keeps in its state folder."""

from pathlib import Path

from opsgate.config.keys import Limits
from opsgate.state.approvals import Approvals
from opsgate.state.audit import Audit
from opsgate.state.database import Database
from opsgate.state.outputs import Outputs
from opsgate.state.undo import UndoStore


class State:
    def __init__(self, folder: Path, limits: Limits) -> None:
        self.database = Database(folder)
        self.audit = Audit(self.database, limits.audit_days)
        self.approvals = Approvals(self.database)
        self.undos = UndoStore(self.database, limits.undo_days)
        self.outputs = Outputs(self.database)

    def lock_folder(self) -> Path:
        self.database.run("SELECT 1")  # makes the state folder, or says why it cannot
        return self.database.folder / "locks"
