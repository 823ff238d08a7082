import json
import subprocess
import sys
from pathlib import Path

import pytest

from kapso.agents.auto import choose_agent
from kapso.config import load_config
from kapso.errors import InputError
from tests.support import model_client as support
from tests.support.projects import KAPSO, PROJECT, write
from tests.support.tasks import write_files

serve = support.serve
SETTINGS = load_config().models
KEYS = {"anthropic": "ANTHROPIC_API_KEY", "openai": "OPENAI_API_KEY", "google": "GEMINI_API_KEY"}


@pytest.fixture
def keyless(serve, monkeypatch):
    """A machine with no key, where Ollama's address gives `listing`."""

    def start(listing=None):
        server = serve([], {"/api/tags": listing})
        for variable in KEYS.values():
            monkeypatch.delenv(variable)
        return server

    return start


def chosen(agent="auto", model=None, command=None):
    choice = choose_agent(agent, model, command, SETTINGS)
    return choice.agent, choice.model


def test_what_the_user_gave_wins(serve):
    serve([])
    assert chosen(command="./edit.sh") == ("command", None)
    assert chosen(model="openai:m") == chosen("builtin", "openai:m") == ("builtin", "openai:m")
    assert chosen("tuner") == ("tuner", None)
    assert chosen("codex", "m") == ("codex", "m")


@pytest.mark.parametrize("provider", KEYS)
def test_a_key_comes_before_ollama(keyless, monkeypatch, provider):
    keyless({"models": [{"name": "chat:8b"}]})
    monkeypatch.setenv(KEYS[provider], "key")
    choice = choose_agent("auto", None, None, SETTINGS)
    assert choice.model == f"{provider}:{SETTINGS.defaults[provider]}"
    assert KEYS[provider] in choice.why


def test_ollama_gives_a_coding_model_of_its_own(keyless):
    models = [
        {"name": "big-coder:cloud", "remote_host": "elsewhere"},
        {"name": "code-embed"},
        {"name": "chat:8b"},
        {"name": "a-coder:7b"},
    ]
    keyless({"models": models})
    assert chosen() == chosen("builtin") == ("builtin", "ollama:a-coder:7b")


@pytest.mark.parametrize("listing", [None, {"models": []}, ["not", "ollama"]])
def test_the_embedded_model_comes_next(keyless, tmp_path, listing):
    keyless(listing)
    (weights := tmp_path / "mine.gguf").touch()
    settings = load_config({"models": {"defaults": {"local": str(weights)}}}).models
    assert choose_agent("auto", None, None, settings).model == f"local:{weights}"


LISTING = {"/api/models/some/model": {"id": "some/model", "siblings": [{"rfilename": "m.gguf"}]}}
WEIGHTS = {"/some/model/resolve/main/m.gguf": "G"}


@pytest.mark.parametrize(
    ("pages", "offline", "cached", "agent"),
    [
        (LISTING | WEIGHTS, False, False, "builtin"),
        (LISTING, False, False, "tuner"),
        ({}, False, False, "tuner"),
        (LISTING | WEIGHTS, True, False, "tuner"),
        ({}, True, True, "builtin"),
    ],
)
def test_an_embedded_model_out_of_reach_is_passed_over(
    keyless, tmp_path, monkeypatch, pages, offline, cached, agent
):
    hub = keyless()
    hub.pages |= pages
    monkeypatch.setenv("HF_ENDPOINT", hub.url)  # The hub's library reads these at its import.
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", str(int(offline)))
    files = {"refs/main": "a" * 40, f"snapshots/{'a' * 40}/{'m.gguf' if cached else 'README'}": ""}
    write(tmp_path / "hub/models--some--model", files)
    code = (
        "from kapso.agents.auto import *\n"
        "models = load_config({'models': {'defaults': {'local': 'some/model'}}}).models\n"
        "print(choose_agent('auto', None, None, models))"
    )
    said = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert f"agent='{agent}'" in said
    assert ("cannot get some/model" in said) == (agent == "tuner")


def test_an_offline_campaign_is_tuned_and_says_why(keyless, scenario, monkeypatch):
    keyless()
    monkeypatch.setenv("HF_HOME", str(scenario.folder / "empty"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    options = [
        "--initial-repo",
        write(scenario.repo, PROJECT),
        "-i",
        "1",
        "--max-evaluations",
        "12",
    ]
    command = [*KAPSO, "evolve", "-g", "Maximize the score", "--json", *options]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "--tune VALUE" in refused.stderr
    done = subprocess.run([*command, "--tune", "VALUE"], capture_output=True, text=True)
    assert json.loads(done.stdout)["experiments"][0]["agent"] == "tuner"
    assert "out of reach" in " ".join(done.stderr.split())


def test_with_no_model_auto_tunes_and_builtin_refuses(keyless, monkeypatch):
    keyless().__exit__()
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    assert chosen() == ("tuner", None)
    with pytest.raises(InputError, match=r"--model.*\.\[local\]"):
        chosen("builtin")


def test_a_signed_in_program_comes_before_a_key(serve, tmp_path, monkeypatch):
    serve([])
    monkeypatch.setenv("PATH", str(tmp_path))
    write_files(tmp_path, {"claude": "", "codex": ""})
    for name in ("claude", "codex"):
        (tmp_path / name).chmod(0o755)
    assert chosen()[0] == "builtin"
    write_files(Path.home(), {".codex/auth.json": json.dumps({"tokens": {"access_token": "a"}})})
    assert chosen() == ("codex", None)
    login = json.dumps({"claudeAiOauth": {"accessToken": "a"}})
    write_files(Path.home(), {".claude/.credentials.json": login})
    assert chosen() == ("claude_code", None)
    assert "ANTHROPIC_API_KEY" in choose_agent("auto", None, None, SETTINGS).why
    assert chosen(model="openai:m")[0] == "builtin"
    (tmp_path / "claude").rename(tmp_path / "elsewhere")
    assert chosen() == ("codex", None)
    paths = {"claude_code": {"path": str(tmp_path / "elsewhere")}}
    agents = load_config({"agents": {"programs": paths}}).agents
    assert choose_agent("auto", None, None, SETTINGS, agents).agent == "claude_code"
