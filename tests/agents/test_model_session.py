"""Single questions to whatever model is at hand, and what confined code may know meanwhile."""

import json
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from kapso.agents.model_session import open_model_session
from kapso.config import load_config
from kapso.errors import InputError
from kapso.runtime.process import ProcessRunner
from tests.support.model_client import CountingMeter
from tests.support.model_server import Answer
from tests.support.programs import harness, open_rig
from tests.support.projects import kapso, write

pytestmark = pytest.mark.anyio

PASSWORDS = [
    "pg-word-0123",
    "graph-word-0123",
    "vector-word-0123",
    "0a1b" * 10,
    "9f8e" * 10,
    "7c" * 32,
]
SERVICES = {
    "KAPSO_POSTGRES_URL": f"host=db user=me password={PASSWORDS[0]}",
    "NEO4J_PASSWORD": PASSWORDS[1],
    "VECTORS": PASSWORDS[2],
    "GITHUB_TOKEN": PASSWORDS[3],
    "GH_TOKEN": PASSWORDS[4],
    "RAY_AUTH_TOKEN": PASSWORDS[5],
}
KNOWLEDGE = {"knowledge": {"weaviate_api_key": "${VECTORS}"}}


@pytest.fixture(autouse=True)
def services(monkeypatch):
    for name, value in SERVICES.items():
        monkeypatch.setenv(name, value)


@asynccontextmanager
async def engaged(agent="auto", model=None, config=KNOWLEDGE, meter=None):
    config = load_config(config)
    async with (
        ProcessRunner(config.limits) as runner,
        open_model_session(agent, model, config, runner, meter or CountingMeter()) as one,
    ):
        yield one


def leaked(text):
    return [password for password in PASSWORDS if password in text]


@pytest.mark.parametrize("name", ["claude_code", "codex"])
async def test_a_program_gets_the_question_as_mere_text(name, tmp_path, monkeypatch):
    write(tmp_path, {"notes.txt": "dear diary"})
    question = f"/cost of @{tmp_path}/notes.txt with {' and '.join(PASSWORDS)}?"
    with open_rig(harness(name), tmp_path, monkeypatch) as rig:
        rig.script = [Answer(f"It is {PASSWORDS[0]}")]
        async with engaged(name, config=rig.config(**KNOWLEDGE), meter=rig.meter) as session:
            assert await session.ask(question) == "It is [redacted]"
    sent = json.dumps(rig.requests[0].body)
    assert "/cost of @" in sent
    assert "dear diary" not in sent
    assert not leaked(sent)
    assert rig.meter.usage.model_calls == 1


async def test_a_key_alone_is_enough(serve):
    server = serve(["Yes"])
    async with engaged() as session:
        assert session.name == f"openai:{load_config().models.defaults['openai']}"
        assert await session.ask(" ".join(PASSWORDS)) == "Yes"
        with session.empty_shell() as shell:
            await shell.run("env > seen", keys=True)
            assert not leaked((shell.worktree / "seen").read_text())
    assert server.requests[0].text == " ".join(["[redacted]"] * len(PASSWORDS))


@pytest.mark.parametrize(("agent", "model"), [("auto", None), ("builtin", None), ("auto", "none")])
async def test_the_embedded_model_is_not_taken_unasked(serve, monkeypatch, agent, model):
    monkeypatch.setenv("OLLAMA_HOST", serve([]).url)
    monkeypatch.delenv("OPENAI_API_KEY")
    async with engaged(agent, model) as session:
        assert session is None


async def test_an_agent_without_a_model_is_refused():
    with pytest.raises(InputError, match="cannot answer"):
        await engaged("tuner").__aenter__()


def test_no_agent_or_evaluation_gets_the_engines_passwords_unasked(scenario, monkeypatch):
    monkeypatch.setenv("AGENTS_OWN_KEY", "own-key-0123")
    seen = write(scenario.folder / "seen", {})
    look = f"env >> {seen}/env; cat /proc/$PPID/environ >> {seen}/env"
    files = {"solution.py": "", "evaluate.sh": f"{look}; python solution.py && echo score: 1\n"}
    write(scenario.folder, {"config.yaml": json.dumps(KNOWLEDGE)})
    options = ["-i", 1, "--config", "config.yaml", "--allow-write", seen, "--pass-env", "GH_TOKEN"]
    done = kapso(*scenario.command_line(f"{look}; echo X=1 > solution.py", *options, files=files))
    assert done.returncode == 0, done.stderr
    text = Path(seen, "env").read_text()
    assert "own-key-0123" in text
    assert leaked(text) == [SERVICES["GH_TOKEN"]]
