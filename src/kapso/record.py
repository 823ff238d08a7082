"""The base of everything that is stored or configured."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Frozen and typed. An unknown field is an error."""

    # Schemas are built on first use, which keeps start-up short.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)
