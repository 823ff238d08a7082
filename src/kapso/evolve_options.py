"""This module declares each option of a campaign, once.

The flags of `kapso evolve`, the keywords of `Kapso.evolve`, the keys of `kapso.yaml` and the
journal's `Launch` are all made from these declarations. The MCP tool `campaign_start` picks some.

To add an option, add a field to `LaunchOptions`, and read it as `launch.NAME`. The journal stores
it, so `FORMAT_VERSION` in `journal/store.py` must be higher than that of the last release.

`kapso --help` imports this module, so it must not import pydantic.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from inspect import Parameter
from typing import Annotated, Any, Literal, get_args, get_origin

from annotated_types import Ge, Gt

Interface = Literal["python", "cli", "task_file"]


@dataclass(frozen=True)
class Option:
    """What an option means, and how it is treated."""

    metavar: str
    """How `--help` names its value. It is empty for a switch."""
    help: str
    group: str
    flags: tuple[str, ...] = ()
    """By default, the flag is the field's name with dashes."""
    interfaces: tuple[Interface, ...] = ("python", "cli", "task_file")
    path: Literal["folder", "existing", "any"] | None = None
    """What it must name, if it is a path. In a task file, a path counts from that file."""
    fixed: bool = False
    """A resume may not change it, since that would change what the stored scores mean."""
    trusted_only: bool = False
    """A task file that was merely found, and may have come with a clone, may not set it.

    Such an option loosens the sandbox, hands a command the user's keys, or names a server.
    """
    adds_up: bool = False
    """Its flags add to the values of the task file or the launch, and do not replace them."""


task = partial(Option, group="Task")
scoring = partial(Option, group="Scoring")
budget = partial(Option, group="Budgets")
agent = partial(Option, group="Agent")
brief = partial(Option, group="What the agent is told")
sandbox = partial(Option, group="Sandbox", trusted_only=True)

Count = Annotated[int, Gt(0)]
Amount = Annotated[float, Gt(0)]
Texts = tuple[str, ...]
_NO_FLAG: tuple[Interface, ...] = ("python", "task_file")
_NO_KEYWORD: tuple[Interface, ...] = ("cli", "task_file")


class LaunchOptions:
    """The options that the journal stores. None leaves the choice to the config."""

    goal: Annotated[str, task("TEXT", "What to achieve.", flags=("-g", "--goal"), fixed=True)]
    initial_repo: Annotated[
        str | None,
        task(
            "PATH|URL", "The code to start from. Kapso works on a copy.", path="folder", fixed=True
        ),
    ] = None
    data_dir: Annotated[
        str | None,
        task("DIR", "Data that the code can read in kapso_datasets/.", path="folder", fixed=True),
    ] = None
    link: Annotated[
        Texts,
        task(
            "PATH", "A path that git ignores, and that the code may read.", path="any", fixed=True
        ),
    ] = ()
    editable: Annotated[Texts, task("GLOB", "Only these files may change.", fixed=True)] = ()
    protect: Annotated[
        Texts, task("GLOB", "These files must not change.", fixed=True, adds_up=True)
    ] = ()
    tune: Annotated[Texts, task("GLOB", "The tuner may change the constants of this name.")] = ()

    eval_dir: Annotated[
        str | None,
        scoring("DIR", "The evaluator's folder, seen as kapso_evaluation/.", path="folder"),
    ] = None
    eval_command: Annotated[
        str | None, scoring("CMD", "A command that prints the score.", fixed=True)
    ] = None
    bench_command: Annotated[
        str | None,
        scoring(
            "CMD", "A command to time, or a benchmark tool. It needs no evaluator.", fixed=True
        ),
    ] = None
    test_command: Annotated[
        str | None, scoring("CMD", "Tests that must pass. They run once for a commit.", fixed=True)
    ] = None
    screen_command: Annotated[
        str | None, scoring("CMD", "A cheap first evaluation that rejects hopeless code.")
    ] = None
    holdout_dir: Annotated[
        str | None, scoring("DIR", "A second evaluation folder that no agent sees.", path="folder")
    ] = None
    setup: Annotated[
        str | None, scoring("CMD", "A build step. It runs once for a commit.", fixed=True)
    ] = None
    eval_timeout: Annotated[
        Amount | None,
        scoring(
            "SECONDS", "An evaluation's time limit. By default it is set from the baseline's time."
        ),
    ] = None
    metric: Annotated[str | None, scoring("NAME", "The metric that is the score.", fixed=True)] = (
        None
    )
    direction: Annotated[
        Literal["maximize", "minimize"] | None,
        scoring(
            "", "Whether to 'maximize' or 'minimize' the score.", interfaces=_NO_FLAG, fixed=True
        ),
    ] = None
    target: Annotated[float | None, scoring("X", "Stop at this score.", fixed=True)] = None
    constraint: Annotated[
        Texts,
        scoring("RULE", "A rule such as 'p99_ms < 50' or 'accuracy >= baseline'.", fixed=True),
    ] = ()
    iteration_evaluator_failure_policy: Annotated[
        Literal["record", "raise"],
        scoring(
            "",
            "If iteration_evaluator raises: 'record' a failed experiment, or 'raise' the error.",
            interfaces=("python",),
        ),
    ] = "record"

    max_iterations: Annotated[
        Count | None,
        budget("N", "The most experiments to run; by default 10.", flags=("-i", "--iterations")),
    ] = None
    max_evaluations: Annotated[Count | None, budget("N", "The most runs of the evaluator.")] = None
    time_budget_minutes: Annotated[
        Amount | None, budget("M", "The most time to take, counted over all resumes.")
    ] = None
    cost_budget: Annotated[
        Amount | None, budget("USD", "The most dollars to spend on models and evaluations.")
    ] = None
    finalization_reserve_minutes: Annotated[
        Annotated[float, Ge(0)] | None, budget("M", "The time to keep for confirming the winner.")
    ] = None

    mode: Annotated[
        str | None,
        agent(
            "MODE",
            "How to search: GENERIC, MINIMAL, TREE_SEARCH or SCORED.",
            flags=("-m", "--mode"),
        ),
    ] = None
    coding_agent: Annotated[
        str | None,
        agent(
            "NAME",
            "Who edits the code: auto, claude_code, codex, gemini, aider, openhands, builtin, "
            "tuner, command or external.",
            flags=("-a", "--coding-agent"),
        ),
    ] = None
    agent_command: Annotated[
        str | None, agent("CMD", "An agent that reads its brief from stdin.", trusted_only=True)
    ] = None
    model: Annotated[
        str | None, agent("PROVIDER:NAME", "A model of anthropic, openai, google, ollama or local.")
    ] = None
    workers: Annotated[
        Count | None, agent("N", "How many experiments run at a time; by default 2.")
    ] = None
    ray: Annotated[
        str | None, agent("ADDRESS", "Evaluate on this Ray cluster.", trusted_only=True)
    ] = None
    seed: Annotated[int, agent("N", "The seed of the tuner and the model.")] = 0

    context: Annotated[
        Texts,
        brief(
            "FILE",
            "Text for every brief, such as research findings. Python takes the text itself.",
            path="any",
        ),
    ] = ()
    additional_context: Annotated[
        str, brief("", "More text for every brief.", interfaces=_NO_FLAG)
    ] = ""
    kg_index: Annotated[
        str | None,
        brief(
            "FILE",
            "A knowledge index, from `kapso index_kg`.",
            interfaces=_NO_KEYWORD,
            path="any",
            fixed=True,
            trusted_only=True,
        ),
    ] = None
    bank: Annotated[
        str | None,
        brief(
            "DIR",
            "The lesson bank's folder.",
            interfaces=_NO_KEYWORD,
            path="any",
            trusted_only=True,
        ),
    ] = None

    pass_env: Annotated[Texts, sandbox("NAME", "A secret variable that evaluations may see.")] = ()
    allow_read: Annotated[
        Texts, sandbox("PATH", "Let confined code read this.", path="existing")
    ] = ()
    allow_write: Annotated[
        Texts, sandbox("PATH", "Let confined code write here.", path="existing")
    ] = ()
    hide: Annotated[
        Texts,
        sandbox(
            "PATH",
            "Keep confined code from this.",
            path="existing",
            trusted_only=False,
            adds_up=True,
        ),
    ] = ()
    no_network: Annotated[
        bool, sandbox("", "Cut confined code off the network.", trusted_only=False)
    ] = False
    no_sandbox: Annotated[bool, sandbox("", "Run everything unconfined.")] = False


class CallOptions:
    """The options that concern only one call, or that `Launch` stores in another form."""

    goal_file: Annotated[
        str | None,
        task(
            "FILE",
            "A file that holds the goal.",
            flags=("-f", "--goal-file"),
            interfaces=_NO_KEYWORD,
            path="any",
        ),
    ]
    output_path: Annotated[
        str | None,
        task(
            "DIR",
            "A new folder for the campaign; by default one in ./kapso-runs.",
            flags=("-o", "--output"),
            path="any",
        ),
    ]
    resume: Annotated[
        bool,
        task("", "Go on with the campaign in the output folder.", interfaces=("python", "cli")),
    ]
    config: Annotated[
        str | None,
        task(
            "FILE",
            "YAML to lay over the packaged config.",
            interfaces=_NO_KEYWORD,
            path="any",
            fixed=True,
            trusted_only=True,
        ),
    ]
    quiet: Annotated[
        bool, task("", "Print no progress.", flags=("-q", "--quiet"), interfaces=("python", "cli"))
    ]
    serving_scope: Annotated[
        dict[str, str] | None,
        brief(
            "",
            "Serve only the lessons that hold in this scope, such as {'gpu': 'H100'}.",
            interfaces=_NO_FLAG,
        ),
    ]
    iteration_evaluator: Annotated[
        Callable[..., object] | None,
        scoring(
            "",
            "A function that scores the code, given an IterationEvaluationContext.",
            interfaces=("python",),
            fixed=True,
        ),
    ]
    on_status: Annotated[
        Callable[[dict[str, Any]], object] | None,
        task("", "A function that gets the status every few seconds.", interfaces=("python",)),
    ]
    stop_condition: Annotated[
        Callable[[], bool] | None,
        budget(
            "",
            "A function that is asked before each experiment. True ends the campaign.",
            interfaces=("python",),
        ),
    ]


_FIELDS: dict[str, Any] = LaunchOptions.__annotations__ | CallOptions.__annotations__
OPTIONS: dict[str, Option] = {name: field.__metadata__[0] for name, field in _FIELDS.items()}
TYPES: dict[str, Any] = {name: field.__origin__ for name, field in _FIELDS.items()}


def options_of(interface: Interface) -> dict[str, Option]:
    """Return the options that can be set through an interface, by name."""
    return {name: option for name, option in OPTIONS.items() if interface in option.interfaces}


def is_list(name: str) -> bool:
    """Say whether an option takes several values."""
    return get_origin(TYPES[name]) is tuple


def as_parameter(name: str, *metadata: object) -> Parameter:
    """Return an option as an optional keyword of a function, with `metadata` on its type."""
    kind = TYPES[name]
    if kind is not bool:
        # Typer cannot read bounds such as `Count`. `Launch` checks them.
        plain = next(
            (each.__origin__ for each in get_args(kind) if get_origin(each) is Annotated), kind
        )
        kind = (list[str] if is_list(name) else plain) | None
    annotation = Annotated[kind, *metadata] if metadata else kind
    default = False if kind is bool else None
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
