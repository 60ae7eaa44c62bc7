"""The `limits` section of the config."""

from pydantic import ConfigDict, Field

from opsgate.model.settings import Settings


class Limits(Settings):
    model_config = ConfigDict(allow_inf_nan=False)

    timeout: float = Field(30, gt=0, description="Seconds that an ordinary command may take")
    job_timeout: float = Field(1800, gt=0, description="Seconds that a build, pull or sync may take")
    inline_seconds: float = Field(45, gt=0, description="Seconds after which a call goes on as a job")
    page_bytes: int = Field(10_000, ge=1000, description="The most that one answer holds")
    undo_days: float = Field(30, gt=0, description="How long a change can be undone")
    audit_days: float = Field(90, gt=0, description="How long the audit trail keeps a call")
