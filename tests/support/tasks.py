"""A real `Task` on a folder, for testing agents without a campaign.

async with open_task(tmp_path / "work", {"main.py": "X = 1\\n"}, score=read_score) as task:
    await agent.run(task)
"""

import sys
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path

from kapso.agents.base import AgentSetup, Task
from kapso.brief.brief import ContextManager
from kapso.brief.repo_memory import RepoMemory
from kapso.campaign.tool_access import ToolAccess
from kapso.config import load_config
from kapso.errors import OutOfBudget
from kapso.journal.history import History
from kapso.journal.objective import Objective
from kapso.journal.records import Experiment, Measurement, Note, Result, Submission
from kapso.models.client import ModelClient
from kapso.models.usage import Usage
from kapso.runtime.process import ProcessRunner
from kapso.runtime.sandbox import Sandbox
from kapso.tools.toolkit import open_toolkit
from kapso.workspace.edit_rules import EditRules
from tests.support.model_server import ScriptedServer

SECRET = "sk-secret-0123456789"
MAXIMIZE = Objective(metric="score", direction="maximize")


@dataclass
class CountingMeter:
    calls: int | None = None
    """How many model calls the budget covers."""
    usage: Usage = field(default_factory=Usage)

    def approve(self):
        if self.calls is not None and self.usage.model_calls >= self.calls:
            raise OutOfBudget("No model calls are left.")

    def record(self, usage):
        self.usage += usage

    def waiting(self, reason):
        pass

    def resting(self, reason):
        return nullcontext()


def redact(text):
    return text.replace(SECRET, "[redacted]")


def write_files(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def read_files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(folder)): path.read_bytes().decode() for path in paths}


def add_experiment(history, number, summary, parent=0, changed=(), claims=(), **result):
    if number:
        history.experiments[number] = Experiment(id=number, parent=parent, branch="b", agent="a")
    history.submissions[number] = Submission(
        experiment=number, commit="c", tree="t", summary=summary, changed=changed, claims=claims
    )
    history.results[number] = Result(experiment=number, **{"status": "scored", **result})


def tool_access(history=None, number=1, parent=0, objective=MAXIMIZE, requests=None, **given):
    """A campaign as tools see it. Notes go to `history`, and requests to the list `requests`."""
    history, requests = history or History(), [] if requests is None else requests

    async def evaluate():
        return Measurement(score=0.0)

    fields = {
        "experiment": Experiment(id=number, parent=parent, branch="kapso/exp", agent="test"),
        "history": history,
        "objective": objective,
        "evaluate": evaluate,
        "diff": lambda number: "",
        "repo_memory": lambda: RepoMemory.of(history, parent, lambda path: "blob", []),
        "leave_note": lambda text: history.notes.append(Note(experiment=number, text=text)),
        "request_from_user": lambda *texts: requests.append(texts) or len(requests),
        "redact": redact,
    }
    return ToolAccess(**fields | given)


@asynccontextmanager
async def open_task(
    worktree,
    files,
    *,
    goal="Raise the score",
    objective=MAXIMIZE,
    score=lambda worktree: 0.0,
    editable=(),
    history=None,
    number=1,
    parent=0,
    evaluations=None,
    model_calls=None,
    data_dir=None,
    tools=None,
    transcript=None,
    requests=None,
    access=None,
    **for_brief,
):
    """`score` maps the worktree to a number or `Measurement`. No objective: no evaluator yet.

    `tools` is laid over that section of the config; without it the task has none.
    `transcript` and `requests` are lists to fill. Every file's content id is "blob".
    `access` adds to what the tools may reach.
    """
    write_files(worktree, files)
    names, history, config = (
        sorted(files),
        history or History(),
        load_config({"tools": {"gates": []} if tools is None else tools}),
    )
    script = next((name for name in names if name.endswith("evaluate.py")), None)
    rules = EditRules(names, evaluator_files=[script] if script else [], editable=editable)
    context = ContextManager(
        goal=goal, context="", rules=rules, history=history, redact=redact, data_dir=data_dir
    )
    memory = partial(RepoMemory.of, history, parent, lambda path: "blob", names)
    if objective is None:
        brief = context.evaluator_brief(worktree, names, metric="score", rejected=None)
    else:
        experiment = Experiment(id=number, parent=parent, branch="kapso/exp", agent="test")
        command = script and f"python {script}"
        brief = context.brief(
            experiment,
            worktree,
            names,
            objective,
            evaluator=command,
            evaluator_file=script,
            repo_memory=memory,
            **for_brief,
        )

    async def evaluate():
        result = score(worktree)
        if isinstance(result, Measurement):
            return result
        return Measurement(score=result, metrics={objective.metric: result})

    trials = count(1)

    async def trial():
        if evaluations is not None and next(trials) > evaluations:
            raise OutOfBudget("the share is spent")
        return await evaluate()

    access = tool_access(
        history,
        number,
        parent,
        objective,
        requests,
        evaluate=trial,
        repo_memory=memory,
        **access or {},
    )
    async with ProcessRunner(config.limits) as runner, open_toolkit(config.tools, runner) as kit:
        offered = kit.tools(access) if objective else ()
        yield Task(
            id=number,
            parent=parent,
            worktree=worktree,
            files=names,
            brief=brief,
            rules=brief.rules,
            objective=objective,
            history=history,
            seed=0,
            shell=Sandbox(runner, config.sandbox, python=Path(sys.executable)).shell(worktree),
            meter=CountingMeter(model_calls),
            evaluate=evaluate,
            evaluations=evaluations,
            announce=lambda words: None,
            tools=offered,
            serve_tools=partial(kit.serve, offered),
            transcribe=([] if transcript is None else transcript).append,
        )


@asynccontextmanager
async def scripted_setup(monkeypatch, script, *, style="auto", max_turns=50, **model):
    """An `AgentSetup` whose model follows `script`, and its server. `model` overrides its facts."""
    name = "openai:scripted"
    config = load_config(
        {
            "agents": {"builtin": {"style": style, "max_turns": max_turns}},
            "models": {"overrides": {name: {"context_tokens": 100_000, **model}}},
        }
    )
    with ScriptedServer(script) as server:
        for variable, value in server.env.items():
            monkeypatch.setenv(variable, value)
        async with ModelClient(name, config.models, ProcessRunner(config.limits)) as client:
            yield AgentSetup(config.agents, client), server
