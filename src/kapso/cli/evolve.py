"""`kapso evolve`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from kapso.cli.output import conclude
from kapso.errors import InputError, KapsoError

if TYPE_CHECKING:
    from kapso.campaign.result import SolutionResult

Text = str | None
Texts = list[str] | None


def _group(panel: str) -> Any:
    def option(*declarations: str, metavar: str | None = None, about: str) -> Any:
        return typer.Option(
            *declarations, metavar=metavar, help=about, rich_help_panel=panel, show_default=False
        )

    return option


task, scoring, budget, agent, memory, sandbox = map(
    _group, ("Task", "Scoring", "Budgets", "Agent", "What the agent is told", "Sandbox")
)


def evolve(
    goal: Annotated[Text, task("-g", "--goal", metavar="TEXT", about="What to achieve.")] = None,
    goal_file: Annotated[
        Text, task("-f", "--goal-file", metavar="FILE", about="The goal, from a file.")
    ] = None,
    output_path: Annotated[
        Text,
        task("-o", "--output", metavar="DIR", about="A new folder; by default in ./kapso-runs."),
    ] = None,
    initial_repo: Annotated[
        Text, task(metavar="PATH|URL", about="The code to start from. It is only read.")
    ] = None,
    data_dir: Annotated[
        Text, task(metavar="DIR", about="Appears, read-only, as kapso_datasets/.")
    ] = None,
    link: Annotated[
        Texts, task(metavar="PATH", about="An ignored path to bring in, read-only.")
    ] = None,
    editable: Annotated[Texts, task(metavar="GLOB", about="Only these files may change.")] = None,
    protect: Annotated[Texts, task(metavar="GLOB", about="These files must not change.")] = None,
    tune: Annotated[
        Texts, task(metavar="GLOB", about="The tuner may change the constants of this name.")
    ] = None,
    config: Annotated[
        Text, task(metavar="FILE", about="YAML laid over the packaged config.")
    ] = None,
    task_file: Annotated[
        Text, task("--task", metavar="FILE", about="Arguments in YAML; by default kapso.yaml.")
    ] = None,
    no_task: Annotated[bool, task("--no-task", about="Read no kapso.yaml.")] = False,
    resume: Annotated[bool, task("--resume", about="Go on with the campaign in --output.")] = False,
    as_json: Annotated[bool, task("--json", about="Print the result as JSON.")] = False,
    quiet: Annotated[bool, task("-q", "--quiet", about="Print no progress.")] = False,
    eval_dir: Annotated[
        Text, scoring(metavar="DIR", about="Holds the evaluator; appears as kapso_evaluation/.")
    ] = None,
    eval_command: Annotated[
        Text, scoring(metavar="CMD", about="A command that prints the score.")
    ] = None,
    screen_command: Annotated[
        Text, scoring(metavar="CMD", about="A cheap first stage that stops hopeless code.")
    ] = None,
    holdout_dir: Annotated[
        Text, scoring(metavar="DIR", about="A second evaluation folder that no agent sees.")
    ] = None,
    setup: Annotated[
        Text, scoring(metavar="CMD", about="A build step before each evaluation.")
    ] = None,
    eval_timeout: Annotated[
        float | None, scoring(metavar="SECONDS", about="By default it follows the baseline.")
    ] = None,
    metric: Annotated[Text, scoring(metavar="NAME", about="The metric that is the score.")] = None,
    maximize: Annotated[bool, scoring("--maximize", about="Higher is better.")] = False,
    minimize: Annotated[bool, scoring("--minimize", about="Lower is better.")] = False,
    target: Annotated[float | None, scoring(metavar="X", about="Stop at this score.")] = None,
    constraint: Annotated[
        Texts, scoring(metavar="RULE", about="Such as 'p99_ms < 50' or 'accuracy >= baseline'.")
    ] = None,
    max_iterations: Annotated[
        int | None, budget("-i", "--iterations", metavar="N", about="Experiments; by default 10.")
    ] = None,
    max_evaluations: Annotated[
        int | None, budget(metavar="N", about="Runs of the evaluator.")
    ] = None,
    time_budget_minutes: Annotated[
        float | None, budget(metavar="M", about="Counted over all resumes.")
    ] = None,
    cost_budget: Annotated[
        float | None, budget(metavar="USD", about="Models and evaluations.")
    ] = None,
    finalization_reserve_minutes: Annotated[
        float | None, budget(metavar="M", about="Time kept for confirming the winner.")
    ] = None,
    mode: Annotated[
        Text,
        agent("-m", "--mode", metavar="MODE", about="GENERIC, MINIMAL, TREE_SEARCH or SCORED."),
    ] = None,
    coding_agent: Annotated[
        Text,
        agent(
            "-a",
            "--coding-agent",
            metavar="NAME",
            about="auto, claude_code, codex, gemini, aider, openhands, "
            "builtin, tuner, command or external.",
        ),
    ] = None,
    agent_command: Annotated[
        Text, agent(metavar="CMD", about="An agent that reads its brief from stdin.")
    ] = None,
    model: Annotated[
        Text, agent(metavar="PROVIDER:NAME", about="anthropic, openai, google, ollama or local.")
    ] = None,
    workers: Annotated[
        int | None, agent(metavar="N", about="Experiments at a time; by default 2.")
    ] = None,
    ray: Annotated[Text, agent(metavar="ADDRESS", about="Evaluate on this Ray cluster.")] = None,
    seed: Annotated[int | None, agent(metavar="N", about="Seeds the tuner and the model.")] = None,
    context: Annotated[
        Texts, memory(metavar="FILE", about="Text for every brief, such as saved research.")
    ] = None,
    kg_index: Annotated[
        Text, memory(metavar="FILE", about="A knowledge index, from `kapso index_kg`.")
    ] = None,
    bank: Annotated[Text, memory(metavar="DIR", about="The lesson bank's folder.")] = None,
    scope: Annotated[
        Texts, memory(metavar="KEY=VALUE", about="Serve the lessons that hold in this scope.")
    ] = None,
    pass_env: Annotated[
        Texts, sandbox(metavar="NAME", about="A secret variable that evaluations may see.")
    ] = None,
    allow_read: Annotated[
        Texts, sandbox(metavar="PATH", about="Let confined code read this.")
    ] = None,
    allow_write: Annotated[
        Texts, sandbox(metavar="PATH", about="Let confined code write here.")
    ] = None,
    hide: Annotated[Texts, sandbox(metavar="PATH", about="Keep confined code from this.")] = None,
    no_network: Annotated[
        bool, sandbox("--no-network", about="Cut confined code off the network.")
    ] = False,
    no_sandbox: Annotated[
        bool, sandbox("--no-sandbox", about="Run everything unconfined.")
    ] = False,
) -> None:
    """Improve code toward a goal that can be scored."""
    arguments = dict(locals())
    from kapso.status.console import Console
    from kapso.task_file import with_task

    for name in ("as_json", "maximize", "minimize", "scope", "task_file", "no_task"):
        del arguments[name]
    arguments |= {"direction": direction_of(maximize, minimize), "serving_scope": _scope(scope)}
    if task_file and no_task:
        raise InputError("Choose one of --task and --no-task.")
    if not no_task:
        file, arguments = with_task(arguments, task_file)
        if file:
            Console(quiet=quiet).say(f"{'Task file':<12}{file}")
    conclude(_run(**arguments), as_json=as_json)


def direction_of(maximize: bool, minimize: bool) -> str | None:
    if maximize and minimize:
        raise InputError("Choose one of --maximize and --minimize.")
    return "maximize" if maximize else "minimize" if minimize else None


def _run(
    *, goal_file: Text, config: Text, kg_index: Text, bank: Text, context: Texts, **arguments: Any
) -> "SolutionResult":
    from kapso.kapso import Kapso
    from kapso.user_files import read_user_text

    if goal_file:
        if arguments["goal"]:
            raise InputError("Give the goal once: with --goal or with --goal-file.")
        arguments["goal"] = read_user_text(goal_file, "goal file")
    texts = [read_user_text(path, "context file") for path in context or ()]
    try:
        return Kapso(config, kg_index, bank).evolve(context=texts, **arguments)
    except KeyboardInterrupt:
        raise KapsoError(
            "Interrupted before the baseline was measured. Go on with --resume."
        ) from None


def _scope(pairs: Texts) -> dict[str, str] | None:
    scope = {}
    for pair in pairs or ():
        key, _, value = (part.strip() for part in pair.partition("="))
        if not key or not value or key in scope:
            raise InputError(f"Cannot read --scope {pair}. Give each key once, as in gpu=H100.")
        scope[key] = value
    return scope or None
