import os

import pytest

from tests.support.model_server import ScriptedServer
from tests.support.projects import Scenario

KEPT_VARIABLES = (
    "PATH",
    "LANG",
    "TMPDIR",
    "PYENV_ROOT",
    "SSL_CERT_",
    "HF_",
    "UV_",
    "OPENBLAS_",
    "PYTEST_",
    "KAPSO_TEST_",
)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path_factory):
    """No test sees the developer's keys, settings or home folder."""
    models = os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
    for name in list(os.environ):
        if not name.startswith(KEPT_VARIABLES):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", models)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture
def scenario(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Scenario(tmp_path)


@pytest.fixture
def serve(scenario, monkeypatch):
    """Puts a scripted model behind OPENAI_BASE_URL: call it with the script."""
    with ScriptedServer([]) as server:
        for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY"):
            monkeypatch.setenv(name, server.env[name])

        def with_script(script):
            server.script = script
            return server

        yield with_script
