"""Runs a real coding program against the scripted server.

Each file in tests/agents/programs/harnesses holds one `HARNESS`, and the contract suite runs them all.
"""

import os
import socket
import sys
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path

import pytest

from kapso.agents.base import AgentSetup, CodingAgentFactory
from kapso.config import load_config
from kapso.models.usage import Usage
from kapso.runtime.sandbox import Sandbox
from tests.support.model_server import Answer, ScriptedServer
from tests.support.tasks import open_task

FILES = {"main.py": "X = 1\n"}
HARNESSES = Path(__file__).parents[1] / "agents/programs/harnesses"


class Harness:
    """How a model asks one program for things. Methods give a list of the model's replies."""

    name: str
    model: str
    """One that the price table lists."""
    slow = True
    runs_commands = True
    speaks_mcp = True

    def path(self):
        """The program. Call `pytest.skip` if it is not installed."""
        raise NotImplementedError

    def env(self, server):
        return server.env

    def edit(self, file: Path, old: str, new: str):
        """Replaces the line `old`. The model's last message follows, unless the run is over."""
        raise NotImplementedError

    def shell(self, command: str):
        raise NotImplementedError

    def mcp(self, tool: str, arguments: dict):
        raise NotImplementedError

    def last_message(self, replies, text):
        """The whole script. A program that takes one reply in all joins the two here."""
        return [*replies, Answer(text)]

    def aside(self, request):
        """The reply to a request that is no part of the conversation, such as for a title."""
        return


def harness(name):
    return import_module(f"tests.agents.programs.harnesses.{name}").HARNESS


def every_harness():
    found = [harness(path.stem) for path in sorted(HARNESSES.glob("[a-z]*.py"))]
    return [
        pytest.param(each, id=each.name, marks=[pytest.mark.slow] * each.slow) for each in found
    ]


@dataclass
class WatchedMeter:
    usage: Usage = field(default_factory=Usage)
    rests: list = field(default_factory=list)

    def approve(self):
        pass

    def record(self, usage):
        self.usage += usage

    def waiting(self, reason):
        pass

    @contextmanager
    def resting(self, reason):
        self.rests.append(reason)
        yield


@contextmanager
def no_way_out(monkeypatch):
    """Sends all but loopback to a proxy that refuses, so that no outside host is ever reached."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            for spelling in (name, name.upper()):
                monkeypatch.setenv(spelling, f"http://127.0.0.1:{closed.getsockname()[1]}")
        for spelling in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(spelling, "127.0.0.1,localhost")
        yield


class Rig:
    """One program, its server and a task. Set `script` before running."""

    def __init__(self, harness, folder):
        self.harness, self.worktree = harness, folder / "work"
        self.server = ScriptedServer(self._answer)
        self.script, self.requests, self.arguments, self.sandbox = [], [], [], {}
        self.meter, self.announced, self.transcript = WatchedMeter(), [], []

    def _answer(self, request):
        if aside := self.harness.aside(request):
            return aside
        self.requests.append(request)
        reply = self.script[min(len(self.requests), len(self.script)) - 1]
        return reply(request) if callable(reply) else reply

    def say(self, *replies, last="Set X to 2"):
        self.script = self.harness.last_message(list(replies), last)

    def edit(self):
        return self.harness.edit(self.worktree / "main.py", "X = 1", "X = 2")

    def config(self, **more):
        programs = {
            self.harness.name: {"path": str(self.harness.path()), "arguments": self.arguments}
        }
        return {"agents": {"programs": programs}, **more}

    def agent(self, config=None, **setup):
        config = load_config(self.config(), config or {})
        setup = {"model_name": self.harness.model, "models": config.models, **setup}
        return CodingAgentFactory.create(self.harness.name, AgentSetup(config.agents, **setup))

    @asynccontextmanager
    async def task(self, worktree=None, **changes):
        watchers = {"announce": self.announced.append, "transcribe": self.transcript.append}
        async with open_task(worktree or self.worktree, FILES) as task:
            if self.sandbox:
                settings = load_config({"sandbox": self.sandbox}).sandbox
                sandbox = Sandbox(task.shell.sandbox.runner, settings, python=Path(sys.executable))
                changes["shell"] = sandbox.shell(task.worktree)
            yield replace(task, meter=self.meter, **watchers, **changes)

    async def run(self, agent=None, **changes):
        async with self.task(**changes) as task:
            return await (agent or self.agent()).run(task)


@contextmanager
def open_rig(harness, folder, monkeypatch):
    rig = Rig(harness, folder)
    with rig.server, no_way_out(monkeypatch):
        for name, value in harness.env(rig.server).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        yield rig
