"""This module defines the settings, and loads them from `config.yaml` and the user's file.

The packaged `config.yaml` holds every default. A user's file is laid over it key by key. In the
sections for knowledge, research, learning and deployment, a `model` is `provider:name`, `none` to
work without one, or None to let Kapso find one.
"""

import os
import re
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import yaml
from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
)
from pydantic_core import ErrorDetails

from kapso.errors import InputError
from kapso.record import Record
from kapso.user_files import read_yaml

VARIABLE = re.compile(r"\$\{(\w+)\}")
"""Matches a reference to an environment variable in a setting, as in `${API_KEY}`."""
_PROBLEMS_NAMED = 10


class StrategyChoice(Record):
    """A search strategy's registered name, and the parameters to make it with."""

    type: str
    params: dict[str, JsonValue] = {}

    @field_validator("params")
    @classmethod
    def _without_ellipsis(cls, params: dict[str, JsonValue]) -> dict[str, JsonValue]:
        """Drop the key `...`. People copy `params: { ... }` from docs, and mean the defaults."""
        return {name: value for name, value in params.items() if name != "..."}


class AgentChoice(Record):
    """A coding agent's registered name, or `auto`, and the model that it uses."""

    type: str
    model: str | None = None
    command: str | None = None
    """The shell command that the `command` agent runs."""


class ContextChoice(Record):
    """What goes into the briefs that agents get."""

    type: Literal["kg_enriched", "plain"]
    """`plain` keeps wiki pages out of the briefs."""


class KnowledgeChoice(Record):
    """Whether and how a campaign searches its knowledge index."""

    type: str | None = None
    """The kind of search. With None, it is the one that the index was made for."""
    enabled: bool = True


class Mode(Record):
    """A named preset for a campaign: how it searches, who writes code, and what models check."""

    search_strategy: StrategyChoice
    coding_agent: AgentChoice
    other_agents: tuple[AgentChoice, ...] = ()
    """More agents or models, which share the budget with `coding_agent`."""
    context_manager: ContextChoice = ContextChoice(type="kg_enriched")
    knowledge_search: KnowledgeChoice = KnowledgeChoice()
    workers: PositiveInt
    """How many experiments run at once."""
    audit: bool
    """Whether a model reads the winner's diff for gaming of the evaluator."""
    judge: bool
    """Whether a model may score a goal that has no number."""


class BudgetSettings(Record):
    """The limits of a campaign that is given none of its own. None means no limit."""

    max_iterations: PositiveInt
    """How many experiments a campaign may make."""
    time_budget_minutes: PositiveFloat | None
    cost_budget: PositiveFloat | None
    """In dollars."""
    max_evaluations: PositiveInt | None
    finalization_reserve_minutes: NonNegativeFloat | None
    """The time kept back for confirming the winner. With None, Kapso estimates it."""


class BuiltinSettings(Record):
    """How Kapso's own coding agent works."""

    style: Literal["auto", "one_reply", "tools"]
    """Whether the model gives all its edits in one reply, or makes them by calling tools."""
    max_turns: PositiveInt
    """The most model calls in one experiment, when it calls tools."""


class TunerSettings(Record):
    """How the tuner works, which is the agent that searches the numbers in the code."""

    evaluations: PositiveInt
    """How many it makes in one experiment, when `max_evaluations` is not set."""


class ProgramSettings(Record):
    """How to start an agent's own program, such as Claude Code."""

    path: str | None = None
    """The program, if it is not on PATH. For OpenHands, the Python that has its SDK."""
    arguments: tuple[str, ...] = ()
    """Added to its command line."""


class AgentSettings(Record):
    """The settings of the coding agents."""

    deadline_minutes: PositiveFloat
    """How long an agent may work on one experiment."""
    builtin: BuiltinSettings
    tuner: TunerSettings
    programs: dict[str, ProgramSettings]
    """By the agent's name."""


class ModelOverride(Record):
    """What the user knows about one model. Prices are dollars per million tokens."""

    input_price: NonNegativeFloat | None = None
    output_price: NonNegativeFloat | None = None
    context_tokens: PositiveInt | None = None
    calls_tools: bool | None = None


class ModelSettings(Record):
    """Which models are used by default, and what is known about particular ones."""

    defaults: dict[str, str]
    """The model that `auto` asks for, by provider."""
    overrides: dict[str, ModelOverride]
    """By the model's name, as in `openai:my-model`."""


class ToolServer(Record):
    """A third-party MCP server: a `command` to start, or a `url` to connect to.

    `args` and `env` go with a command, and `headers` with a URL. Values may name `${VARIABLES}`.
    """

    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}


class ToolSettings(Record):
    """Which tools agents get."""

    gates: tuple[str, ...]
    """The groups of Kapso's own tools that are offered."""
    servers: dict[str, ToolServer]
    """Third-party servers whose tools are offered too, by a name that prefixes those tools."""


class EvaluationSettings(Record):
    """How long an evaluation may take, and how often a noisy one is repeated."""

    timeout_seconds: PositiveFloat | None
    """With None, it is a generous multiple of the baseline's duration."""
    slow_seconds: PositiveFloat
    """An evaluation that takes longer is slow, and only the finalists are run again."""
    max_repeats: PositiveInt
    """The most runs of each side in one comparison. The final one may take four times as many."""
    max_slow_repeats: PositiveInt
    """The same, for a slow evaluation."""
    comparison_seconds: PositiveFloat
    """The time after which a comparison takes no more runs, once it has had a few."""
    worthwhile_gain: Annotated[float, Field(gt=0, lt=1)]
    """The smallest gain in a time or a size, as a share, that a comparison must not miss."""
    screen_margin: NonNegativeFloat
    """How far behind the best, as a share, a candidate may be and pass `--screen-command`."""


class WorkspaceSettings(Record):
    """What is kept of the files that agents write."""

    max_file_mb: PositiveFloat
    """A larger file is not committed."""


class SandboxSettings(Record):
    """What agents and evaluations can reach."""

    enabled: bool
    network: bool
    allow_read: tuple[str, ...]
    """More paths that they may read."""
    allow_write: tuple[str, ...]
    """More paths that they may write to."""
    pass_env: tuple[str, ...]
    """The names of secret environment variables that evaluations may see."""


class LimitSettings(Record):
    """The limits for each command that Kapso runs, together with the processes that it starts."""

    memory_mb: PositiveInt | None
    """Resident memory. With None, it is most of the machine's."""
    processes: PositiveInt
    output_mb: PositiveFloat


class RaySettings(Record):
    """What one evaluation reserves on a Ray cluster."""

    cpus: PositiveFloat
    gpus: NonNegativeFloat
    resources: dict[str, PositiveFloat]
    """Custom resources of the cluster, by name."""


class KnowledgeSettings(Record):
    """How wiki pages are written, stored and searched."""

    search_type: str
    embedding_model: str | None
    """A Hugging Face name or a folder. With None, only full-text search is used."""
    rerank: bool
    """Whether the best hits are compared with the query word by word, which is slower."""
    pages_in_brief: NonNegativeInt
    model: str | None
    """Writes and merges pages, and walks the graph."""
    is_private: bool
    """Whether a staging repository made under `github_org` is private."""
    store: str
    """`embedded`, `postgres` or `neo4j_weaviate`. The settings below may name `${VARIABLES}`."""
    postgres_url: str
    neo4j_url: str
    neo4j_user: str
    neo4j_password: str
    weaviate_url: str
    weaviate_grpc_port: PositiveInt
    weaviate_api_key: str | None


class ResearchSettings(Record):
    """How research searches the web and fetches pages."""

    model: str | None
    search: Literal["auto", "searxng", "provider", "agent", "keyless"]
    searxng_url: str | None
    """With None, the variable SEARXNG_URL is used if it is set."""
    allow_hosts: tuple[str, ...]
    """Hosts whose pages may be read although their addresses are private."""
    max_page_mb: PositiveFloat
    fetch_seconds: PositiveFloat


class BankSettings(Record):
    """Where the lesson bank is kept."""

    local_path: str

    def folder(self, given: str | os.PathLike[str] | None = None) -> Path:
        """Return the bank's absolute folder: `given`, or else `local_path`."""
        return Path(os.path.expanduser(given or self.local_path)).resolve()


class ServingSettings(Record):
    """Whether agents get lessons from the bank, and how many in each brief."""

    enabled: bool
    cards_in_brief: NonNegativeInt


class CardWritingSettings(Record):
    """How lesson cards are worded and merged."""

    default_version: str
    """Selects the prompts."""
    model: str | None
    """Words and merges cards. It never decides what a card is worth."""


class LearningSettings(Record):
    """How lessons from past campaigns are kept, served and written."""

    bank: BankSettings
    serving: ServingSettings
    update_crew: CardWritingSettings


class DockerSettings(Record):
    """How the image of a Docker deployment is built."""

    base_image: str | None
    """With None, it is `python:X.Y-slim` for the solution's version of Python."""


class ModalSettings(Record):
    """What a deployment uses in the user's Modal account."""

    gpu: str | None
    secrets: tuple[str, ...]
    """The names of secrets in that account."""
    environment: str | None


class DeploymentSettings(Record):
    """How a solution is served."""

    coding_agent: str
    """Writes the adapter, if the solution has no entry point."""
    model: str | None
    host: str
    """Any address but loopback needs a token."""
    port: NonNegativeInt
    """With 0, a free port is chosen."""
    timeout_seconds: PositiveFloat
    """How long one call may take."""
    start_seconds: PositiveFloat
    """How long the solution may take to load."""
    docker: DockerSettings
    modal: ModalSettings


class Config(Record):
    """All the settings, checked and complete."""

    default_mode: str
    modes: dict[str, Mode]
    budget: BudgetSettings
    agents: AgentSettings
    models: ModelSettings
    tools: ToolSettings
    evaluation: EvaluationSettings
    workspace: WorkspaceSettings
    sandbox: SandboxSettings
    limits: LimitSettings
    ray: RaySettings
    knowledge: KnowledgeSettings
    research: ResearchSettings
    learning: LearningSettings
    deployment: DeploymentSettings
    status_dir: str
    """Where operations other than campaigns keep their status files."""

    def mode(self, name: str | None) -> Mode:
        """Return the mode called `name`, in upper or lower case. None gives the default mode."""
        name = name or self.default_mode
        if mode := self.modes.get(name) or self.modes.get(name.upper()):
            return mode
        raise InputError(f"Unknown mode {name!r}. Choose from: {', '.join(self.modes)}.")


def load_config(*layers: Mapping[str, Any], source: str = "The config") -> Config:
    """Return the packaged settings with each of `layers` laid over them in turn.

    Raises an `InputError` whose message starts with `source`.
    """
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # The one in C is ten times as fast.
    settings = yaml.load(Path(__file__).with_name("config.yaml").read_bytes(), loader)
    template = settings["modes"][settings["default_mode"]]
    for layer in layers:
        settings = _overlay(settings, _with_complete_modes(layer, settings["modes"], template))
    try:
        config = Config.model_validate(settings)
    except ValidationError as error:
        problems = "; ".join(
            _describe_problem(details) for details in error.errors()[:_PROBLEMS_NAMED]
        )
        raise InputError(f"{source}: {problems}.") from None
    config.mode(None)  # raises if the default mode does not exist
    return config


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return what a user's config file holds, as a layer that has been checked."""
    layer = read_yaml(path, "config file", "default_mode: MINIMAL")
    load_config(layer, source=str(path))
    return layer


def load_config_file(path: str | os.PathLike[str] | None) -> Config:
    """Return the packaged settings with the user's file, if one is named, laid over them."""
    return load_config(read_config(path)) if path else load_config()


def with_variables(text: str, setting: str) -> str:
    """Return `text` with each `${VARIABLE}` filled in, so that a config need hold no secret."""

    def value(variable: re.Match[str]) -> str:
        if not os.environ.get(variable[1]):
            raise InputError(f"{setting} names {variable[1]}, which is not set. Export it.")
        return os.environ[variable[1]]

    return VARIABLE.sub(value, text)


def _with_complete_modes(
    layer: Mapping[str, Any], known: Mapping[str, Any], template: Mapping[str, Any]
) -> Mapping[str, Any]:
    """Fill in what the layer's modes leave out.

    A known mode may be named in upper or lower case. A new one starts as a copy of `template`.
    """
    if not isinstance(written := layer.get("modes"), Mapping):
        return layer
    modes: dict[str, Any] = {}
    for name, mode in written.items():
        key = str(name).upper() if str(name).upper() in known else name
        modes |= _overlay({key: known.get(key, template)}, {key: mode})
    return {**layer, "modes": modes}


def _overlay(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `top` into a copy of `base`, section by section."""
    merged = dict(base)
    for key, value in top.items():
        if not isinstance(base.get(key), Mapping):
            merged[key] = value
        elif value is not None:  # a section whose lines are all commented out reads as null
            merged[key] = _overlay(base[key], value) if isinstance(value, Mapping) else value
    return merged


def _describe_problem(details: ErrorDetails) -> str:
    """Describe one validation error. For an unknown key, list the keys that are valid there."""
    *parents, key = map(str, details["loc"])
    name = ".".join([*parents, key])
    if details["type"] != "extra_forbidden":
        return f"{name}: {details['msg'].lower()}, not {reprlib.repr(details['input'])}"
    section: Any = Config
    for part in parents:  # through fields, and through the values of mappings
        inner = [kind for kind in get_args(section) if kind not in (str, ...)]
        section = inner[0] if inner else section.model_fields[part].annotation
    return f"unknown key {name} (the keys there are {', '.join(section.model_fields)})"
