import json
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from kapso.campaign.commands import doctor as checks
from kapso.cli.doctor import doctor
from tests.support.model_server import KEY, ScriptedServer
from tests.support.projects import kapso
from tests.support.tasks import write_files


@pytest.fixture
def tools(tmp_path, monkeypatch):
    """The only folder on PATH. Ollama has one model."""
    for name in ("git", "cat"):
        (tmp_path / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tmp_path))
    with ScriptedServer([], {"/api/tags": {"models": [{"name": "coder:7b"}]}}) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url)
        yield tmp_path


def run(*arguments):
    app = typer.Typer()
    app.command()(doctor)
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def findings():
    return {each["subject"]: each for each in json.loads(run("--json").stdout)["findings"]}


def test_each_gap_has_a_fix_and_no_secret_is_printed(tools, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    for name in ("claude", "codex"):
        (tools / name).touch(0o755)
    login = {"tokens": {"access_token": "made-up-access-0"}}
    write_files(Path.home(), {".codex/auth.json": json.dumps(login)})
    found, text = findings(), run()
    assert all(each["fix"] for each in found.values() if each["state"] != "ok")
    assert "claude auth login" in found["claude_code"]["fix"]
    assert "install" in found["aider"]["fix"]
    assert found["codex"]["state"] == found["google key"]["state"] == "ok"
    assert found["ollama"]["detail"] == "coder:7b"
    assert found["agent"]["detail"].startswith("codex: ")
    assert text.exit_code == 0
    assert all(subject in text.stdout for subject in found)
    assert not any(secret in text.stdout + str(found) for secret in (KEY, "made-up-access"))


def test_without_git_it_fails(tools):
    (tools / "git").unlink()
    done = run("--json")
    assert (done.exit_code, json.loads(done.stdout)["ready"]) == (1, False)


def test_an_older_kernel_is_told_what_it_lacks(tools, monkeypatch):
    monkeypatch.setattr(checks, "landlock_abi", lambda: 4)
    confinement = findings()["confinement"]
    assert confinement["state"] == "gap"
    assert "signalled" in confinement["detail"]
    assert "truncated" not in confinement["detail"]


def test_broken_settings_of_others_are_findings(tools, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", "http://[")
    junk = {".codex/config.toml": "model_providers = 5", ".claude/settings.json": b"\xff["}
    write_files(Path.home(), junk)
    for name in ("claude", "codex"):
        (tools / name).touch(0o755)
    assert "OLLAMA_HOST" in findings()["ollama"]["fix"]


def test_the_version_is_printed():
    assert kapso("--version").stdout == f"kapso {version('kapso-engine')}\n"
