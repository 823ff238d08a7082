"""This module defines the base class of everything that is stored or configured."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """A frozen, typed value that is checked when it is made. An unknown field is an error."""

    # Schemas are built on first use, which keeps start-up short.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)
