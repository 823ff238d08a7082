"""Typed settings: the packaged `config.yaml`, with the user's file laid over it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import JsonValue, NonNegativeFloat, PositiveFloat, PositiveInt, ValidationError

from kapso.errors import InputError
from kapso.record import Record


class StrategyChoice(Record):
    type: str
    params: dict[str, JsonValue] = {}


class AgentChoice(Record):
    type: str
    model: str | None = None
    command: str | None = None


class Mode(Record):
    search_strategy: StrategyChoice
    coding_agent: AgentChoice
    workers: PositiveInt
    audit: bool


class BudgetSettings(Record):
    max_iterations: PositiveInt
    time_budget_minutes: PositiveFloat | None
    cost_budget: PositiveFloat | None
    max_evaluations: PositiveInt | None
    finalization_reserve_minutes: NonNegativeFloat | None


class BuiltinSettings(Record):
    style: Literal["auto", "one_reply", "tools"]
    max_turns: PositiveInt


class TunerSettings(Record):
    evaluations: PositiveInt


class AgentSettings(Record):
    deadline_minutes: PositiveFloat
    builtin: BuiltinSettings
    tuner: TunerSettings


class ModelOverride(Record):
    """What the user knows about one model. Prices are dollars per million tokens."""

    input_price: NonNegativeFloat | None = None
    output_price: NonNegativeFloat | None = None
    context_tokens: PositiveInt | None = None
    calls_tools: bool | None = None


class ModelSettings(Record):
    defaults: dict[str, str]
    overrides: dict[str, ModelOverride]


class EvaluationSettings(Record):
    timeout_seconds: PositiveFloat | None
    slow_seconds: PositiveFloat
    max_repeats: PositiveInt
    max_slow_repeats: PositiveInt


class WorkspaceSettings(Record):
    max_file_mb: PositiveFloat


class SandboxSettings(Record):
    enabled: bool
    network: bool
    allow_read: tuple[str, ...]
    allow_write: tuple[str, ...]
    pass_env: tuple[str, ...]


class LimitSettings(Record):
    memory_mb: PositiveInt | None
    processes: PositiveInt
    output_mb: PositiveFloat


class Config(Record):
    default_mode: str
    modes: dict[str, Mode]
    budget: BudgetSettings
    agents: AgentSettings
    models: ModelSettings
    evaluation: EvaluationSettings
    workspace: WorkspaceSettings
    sandbox: SandboxSettings
    limits: LimitSettings


def load_config(overrides: Mapping[str, Any] | None = None) -> Config:
    """The packaged settings with `overrides` laid over them."""
    packaged = yaml.safe_load(Path(__file__).with_name("config.yaml").read_bytes())
    try:
        return Config.model_validate(overlay(packaged, overrides or {}))
    except ValidationError as error:
        raise InputError(str(error)) from None


def overlay(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in top.items():
        below = base.get(key)
        both_nest = isinstance(value, Mapping) and isinstance(below, Mapping)
        merged[key] = overlay(below, value) if both_nest else value
    return merged
