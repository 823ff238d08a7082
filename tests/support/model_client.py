"""What tests of the model client share."""

import os
from contextlib import nullcontext

import pytest

from kapso.config import load_config
from kapso.errors import OutOfBudget
from kapso.models.client import ModelClient
from kapso.runtime.process import ProcessRunner
from tests.support.model_server import ScriptedServer

PROVIDER_PREFIXES = ("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "OLLAMA_")


class CountingMeter:
    def __init__(self, calls=None):
        self.calls = calls
        self.usages = []
        self.waits = []
        self.rests = []

    def approve(self):
        if self.calls is not None and len(self.usages) >= self.calls:
            raise OutOfBudget("No calls are left.")

    def record(self, usage):
        self.usages.append(usage)

    def waiting(self, reason):
        self.waits.append(reason)

    def resting(self, reason):
        self.rests.append(reason)
        return nullcontext()


def model_client(name, runner=None, **override):
    config = load_config({"models": {"overrides": {name: override}}})
    return ModelClient(name, config.models, runner or ProcessRunner(config.limits))


@pytest.fixture
def serve(monkeypatch):
    """Clears the providers' variables. Calling it starts a server and points them at that."""
    for name in [name for name in os.environ if name.startswith(PROVIDER_PREFIXES)]:
        monkeypatch.delenv(name)
    servers = []

    def start(script, pages=None):
        servers.append(server := ScriptedServer(script, pages).__enter__())
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        return server

    yield start
    for server in servers:
        server.__exit__()
