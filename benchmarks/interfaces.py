"""How long each feature takes through each interface, on a small input and on ten times as much.

python -m benchmarks.interfaces [--seed N] [--cpu] [--peer-python PYTHON]

The model is scripted and the web is a site on loopback, so the time is Kapso's own. A command is
timed from its start to its exit, and Python and MCP once their modules are loaded.
"""

import argparse
import asyncio
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import psutil
from mcp import Client, StdioServerParameters

from benchmarks.compare.engines import ENGINES
from kapso import Kapso, Source, register_agent
from tests.support.mcp_client import call, connect
from tests.support.model_server import ScriptedServer
from tests.support.projects import PROJECT, ScriptedAgent, committed, value, write
from tests.support.web import Site, article
from tests.support.wikis import page

KAPSO = str(Path(sys.executable).with_name("kapso"))
GOAL, MODEL = "Maximize the score", "openai:scripted"
SIZES = (1, 10)
EXPERIMENTS, MODULES, WIKI_PAGES, PARAGRAPHS, ROWS = 10, 20, 20, 20, 100
STARTS = 9
COLUMNS = list(itertools.product(("Python", "CLI", "MCP"), SIZES))


class Clock:
    def __init__(self, read):
        self.read, self.size, self.rows = read, 1, defaultdict(lambda: defaultdict(list))

    @contextmanager
    def __call__(self, feature, interface):
        began = self.read()
        yield
        self.rows[feature][interface, self.size].append(self.read() - began)

    def table(self):
        yield f"| Milliseconds | {' | '.join(f'{name}, {size}x' for name, size in COLUMNS)} |"
        yield "|---" * (len(COLUMNS) + 1) + "|"
        for feature, row in self.rows.items():
            cells = (f"{statistics.median(row[c]) * 1000:,.0f}" if row[c] else "" for c in COLUMNS)
            yield f"| {feature} | {' | '.join(cells)} |"


def cpu_seconds():
    """Of this process and of all below it, living or not."""
    total, this = 0, psutil.Process()
    for process in (this, *this.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


class Inputs:
    """A repository, a wiki and a site in made-up words, written into the current folder."""

    def __init__(self, seed, size, site):
        self.chance = random.Random(seed)
        syllables = [a + b for a in "bdklmnprstv" for b in "aeiou"]
        self.words = ["".join(self.chance.sample(syllables, 3)) for _ in range(2000)]
        self.query, self.experiments = " ".join(self.words[:3]), EXPERIMENTS * size
        self.rows = [{"x": self.chance.random()} for _ in range(ROWS * size)]
        modules = {f"lib/{name}.py": self.module() for name in self.words[: MODULES * size]}
        own = {"solution.py": solution(1), "main.py": "def predict(inputs):\n    return inputs\n"}
        self.repo = committed(Path("repo").resolve(), PROJECT | own | modules)
        write("wiki", dict(map(self.wiki_page, range(WIKI_PAGES * size))))
        site.pages = {f"/{n}": self.web_page(PARAGRAPHS * size) for n in range(10)}
        site.results = list(site.pages)

    def prose(self, count):
        weights = [1 / rank for rank in range(1, len(self.words) + 1)]
        return " ".join(self.chance.choices(self.words, weights, k=count)).capitalize() + "."

    def module(self):
        function = 'def {}(x):\n    """{}"""\n    return x\n'
        names = self.chance.sample(self.words, 8)
        return f'"""{self.prose(30)}"""\n' + "".join(
            function.format(name, self.prose(20)) for name in names
        )

    def wiki_page(self, n):
        return f"principles/P{n}.md", page("Principle", f"P{n}", self.prose(20), self.prose(150))

    def web_page(self, paragraphs):
        return article(self.prose(4), *(self.prose(60) for _ in range(paragraphs)))


def solution(score):
    return f"VALUE = len({'x' * score!r})\n"


def scripted_model():
    numbers = itertools.count(2)

    def reply(request):
        if "JSON alone" in request.text:
            return '{"queries": []}'
        if "[S1]" in request.text:
            return "## An idea\nIt helps [S1]."
        return f"Raise the value.\n\nsolution.py\n```python\n{solution(next(numbers))}```"

    return ScriptedServer(reply)


def start_up(clock, peer_python):
    construction = "from kapso import Kapso; Kapso()"
    commands = {
        "`kapso --help`": [KAPSO, "--help"],
        f"`{construction}`": [sys.executable, "-c", construction],
        "`import openevolve`": [peer_python, "-c", "import openevolve"],
    }
    for _, (name, command) in itertools.product(range(STARTS), commands.items()):
        if os.path.exists(command[0]):
            with clock(name, "CLI"):
                subprocess.run(command, check=True, capture_output=True)


def through_python(clock, inputs):
    def timed(feature, method, *arguments, **options):
        with clock(feature, "Python"):
            return method(*arguments, **options)

    kapso, quiet = Kapso(bank="bank"), {"quiet": True}
    task = {"initial_repo": inputs.repo, "model": MODEL, "max_iterations": inputs.experiments}
    result = timed("evolve", kapso.evolve, GOAL, output_path="run", **task, **quiet)
    assert result.final_score > 1, result
    more = {"resume": True, "max_iterations": inputs.experiments + 1}
    timed("resume, for one more", kapso.evolve, output_path="run", **more, **quiet)
    timed("status, watch", Kapso.status, "run")
    timed("index_kg", kapso.index_kg, "wiki", save_to="kg.index", **quiet)
    informed = Kapso(kg_index="kg.index")
    assert timed("knowledge search", informed.search_knowledge, inputs.query)
    informed.close()
    source = Source.Repo(inputs.repo)
    timed("learn_knowledge", kapso.learn_knowledge, source, wiki_dir="new", model="none", **quiet)
    assert timed("research", kapso.research, inputs.query, model=MODEL, **quiet).retrieved
    timed("learn", kapso.learn, result, model="none", **quiet)
    timed("bank list", lambda: kapso.memory)
    with clock("deploy LOCAL, and one call", "Python"):
        software = kapso.deploy(result, "local", **quiet)
        assert software.run(inputs.rows)["output"] == inputs.rows
        software.stop()


def through_gates(clock, inputs):
    """The last of a campaign's agents calls a tool of each gate, and so leaves a request."""
    query = {"query": inputs.query}
    request = dict.fromkeys(("key", "hit", "tried", "fix", "next_steps"), "Data")
    tools = {
        "an agent's evaluate": ("evaluate", {}),
        "knowledge search": ("search_knowledge", query),
        "research": ("research_idea", query),
        "bank list": ("bank_index", {}),
        "history search": ("search_similar_experiments", {"query": "step"}),
        "repo memory": ("get_repo_memory_summary", {}),
        "leave a note": ("leave_note", {"text": inputs.query}),
        "inbox": ("request_from_user", request),
    }

    async def use_tools(task):
        write(task.worktree, value(0))
        async with task.serve_tools() as endpoint, connect(endpoint) as client:
            for feature, (tool, arguments) in tools.items():
                with clock(feature, "MCP"):
                    failed, text = await call(client, tool, **arguments)
                assert not failed, text

    agent = ScriptedAgent([*map(value, range(2, inputs.experiments + 1)), use_tools])
    register_agent("scripted")(lambda setup: agent)
    task = {"initial_repo": inputs.repo, "max_iterations": inputs.experiments, "workers": 1}
    Kapso(kg_index="kg.index", bank="bank").evolve(
        GOAL, output_path="asking", coding_agent="scripted", mode="MINIMAL", quiet=True, **task
    )
    with clock("inbox", "Python"):
        assert Kapso.inbox("asking")


def through_cli(clock, inputs):
    def timed(feature, words, *more):
        with clock(feature, "CLI"):
            command = [KAPSO, *words.split(), *map(str, more), "--json"]
            done = subprocess.run(command, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        return json.loads(done.stdout)

    task = ("-g", GOAL, "--initial-repo", inputs.repo)
    timed("evolve", f"evolve -o cli --model {MODEL} -i {inputs.experiments}", *task)
    timed("steer", "steer cli", inputs.query)
    timed("resume, for one more", f"evolve -o cli --resume -i {inputs.experiments + 1}")
    timed("status, watch", "watch cli")
    timed("report", "report cli -o report.html")
    timed("diff", "diff cli")
    timed("apply", "apply cli")
    timed("inbox", "inbox asking")
    timed("index_kg", "index_kg --wiki-dir wiki -o cli.index")
    timed("knowledge search", "knowledge search --kg-index cli.index", inputs.query)
    timed("learn_knowledge", "learn_knowledge repo --wiki-dir cli-wiki --model none")
    timed("research", f"research --model {MODEL}", inputs.query)
    timed("learn", "learn cli --bank cli-bank --model none")
    timed("bank list", "bank list --bank cli-bank")
    serve = "deploy --solution-path cli --strategy local --input"
    timed("deploy LOCAL, and one call", serve, json.dumps(inputs.rows))
    timed("experiment set-up", "evolve -a external -o own", *task)
    write(timed("experiment start", "experiment start own")["worktree"], value(2))
    timed("experiment evaluate", "experiment evaluate own 1")
    timed("experiment submit", "experiment submit own 1")
    timed("experiment finish", "experiment finish own")
    timed("init", "init repo --command", "python main.py")
    timed("doctor", "doctor")


async def through_mcp(clock, inputs):
    async def timed(feature, tool, **arguments):
        with clock(feature, "MCP"):
            failed, text = await call(client, tool, **arguments)
        assert not failed, text
        return json.loads(text)

    began = clock.read()
    server = StdioServerParameters(command=KAPSO, args=["mcp"], env=dict(os.environ))
    async with Client(server) as client:
        clock.rows["`kapso mcp`, until it answers"]["MCP", clock.size].append(clock.read() - began)
        task = {"goal": GOAL, "initial_repo": str(inputs.repo), "output_path": "mcp"}
        await timed("experiment set-up", "campaign_start", **task)
        opened = await timed("experiment start", "experiment_start", campaign="mcp")
        write(opened["worktree"], value(2))
        await timed("experiment evaluate", "experiment_evaluate", campaign="mcp", id=1)
        await timed("experiment submit", "experiment_submit", campaign="mcp", id=1, summary="Two")
        await timed("experiment finish", "campaign_finish", campaign="mcp")


@contextmanager
def fresh_inputs(seed, size):
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Site() as site:
        inputs = Inputs(seed, size, site)
        with scripted_model() as model:
            os.environ.update(
                model.env, SEARXNG_URL=site.url, HOME=str(write(f"{folder}/home", {}))
            )
            yield inputs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    parser.add_argument("--peer-python", default=ENGINES["openevolve"].python)
    options = parser.parse_args()
    os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
    clock = Clock(cpu_seconds if options.cpu else time.perf_counter)
    start_up(clock, options.peer_python)
    with fresh_inputs(options.seed, 1) as inputs:  # This loads the modules.
        through_python(Clock(time.perf_counter), inputs)
    for clock.size in SIZES:
        with fresh_inputs(options.seed, clock.size) as inputs:
            through_python(clock, inputs)
            through_gates(clock, inputs)
            asyncio.run(through_mcp(clock, inputs))
            through_cli(clock, inputs)
    print(
        f"Seed {options.seed}. 1x is {EXPERIMENTS} experiments, {MODULES} modules, "
        f"{WIKI_PAGES} wiki pages, 10 web pages of {PARAGRAPHS} paragraphs, and {ROWS} rows.\n"
    )
    print(*clock.table(), sep="\n")


if __name__ == "__main__":
    main()
