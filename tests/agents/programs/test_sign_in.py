"""Subscriptions, with the real programs, made-up tokens and a stand-in for the token service."""

import asyncio
import json
import os
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from kapso.agents.programs import sign_in
from kapso.agents.programs.sign_in import CredentialFile, Keychain, SignIn
from kapso.config import load_config
from kapso.errors import AgentUnavailable
from kapso.runtime.process import ProcessRunner
from kapso.runtime.sandbox import Sandbox
from tests.support.model_server import Answer
from tests.support.programs import harness, open_rig
from tests.support.tasks import write_files
from tests.support.token_service import jwt, token_service

pytestmark = pytest.mark.anyio


def claude_login(seconds):
    tokens = {
        "accessToken": "made-up-access-0",
        "refreshToken": "made-up-refresh-0",
        "expiresAt": int(time.time() + seconds) * 1000,
        "scopes": ["user:inference", "user:profile"],
        "subscriptionType": "max",
    }
    return {"claudeAiOauth": tokens, "mcpOAuth": {"other": {"accessToken": "of-another-service"}}}


def codex_login(seconds):
    account = {"chatgpt_plan_type": "plus", "chatgpt_account_id": "account"}
    tokens = {
        "id_token": jwt({"email": "user@localhost", "https://api.openai.com/auth": account}),
        "access_token": jwt({"exp": int(time.time() + seconds)}),
        "refresh_token": "made-up-refresh-0",
        "account_id": "account",
    }
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": now}


PLACES = {
    "claude_code": (".claude", ".credentials.json", "CLAUDE_CONFIG_DIR", claude_login),
    "codex": (".codex", "auth.json", "CODEX_HOME", codex_login),
}


@pytest.fixture(params=PLACES)
def rig(request, tmp_path, monkeypatch):
    """A program with no key. `log_in` gives it a subscription that expires in some seconds."""
    usual, file_name, variable, login = PLACES[request.param]

    def log_in(seconds=9999, folder=None):
        if folder:
            monkeypatch.setenv(variable, str(folder))
        folder = folder or Path.home() / usual
        addresses = (
            f'openai_base_url = "{rig.server.url}/v1"\nchatgpt_base_url = "{rig.server.url}"'
        )
        write_files(folder, {file_name: json.dumps(login(seconds)), "config.toml": addresses})
        return folder / file_name

    with open_rig(harness(request.param), tmp_path, monkeypatch) as rig:
        for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
            monkeypatch.delenv(name)
        rig.log_in = log_in
        plain = ["--config", "features.enable_request_compression=false"]
        rig.arguments = plain if request.param == "codex" else []
        yield rig


async def test_with_no_sign_in_it_stops_at_once(rig):
    with pytest.raises(AgentUnavailable, match="login"):
        await rig.run()
    assert not rig.requests


@pytest.mark.parametrize("moved", [False, True])
async def test_a_subscription_is_lent_without_the_rest_of_its_folder(rig, tmp_path, moved):
    file = rig.log_in(folder=tmp_path / "elsewhere" if moved else None)
    write_files(file.parent, {"history.jsonl": "another project"})
    before = file.read_text()
    look = (
        f"cat {file} {file.parent}/history.jsonl; echo a > {file.parent}/settings.json; "
        'cat "$CODEX_HOME/auth.json" "$CLAUDE_SECURESTORAGE_CONFIG_DIR/.credentials.json"'
    )
    rig.say(*rig.harness.shell(look))
    async with rig.task() as task:
        await rig.agent().run(task)
        assert task.shell.sandbox.redact("x = 'made-up-refresh-0'") == "x = '[redacted]'"
    assert rig.requests[0].headers["authorization"].removeprefix("Bearer ") in before
    seen = str(rig.requests[-1].body)
    assert "made-up-refresh-0" in seen
    assert "another project" not in seen
    assert "of-another-service" not in seen
    assert "made-up-refresh" not in "".join(rig.transcript)
    assert not (file.parent / "settings.json").exists()
    assert file.read_text() == before


async def test_two_workers_refresh_once_and_the_user_gets_the_new_tokens(
    rig, tmp_path, monkeypatch
):
    file = rig.log_in(seconds=-60)
    before, agent = json.loads(file.read_text()), rig.agent()
    rig.script = [Answer("Done")]
    rig.sandbox = {"pass_env": ["CODEX_REFRESH_TOKEN_URL_OVERRIDE"]}
    with token_service(tmp_path, monkeypatch) as service:
        async with rig.task() as task:
            await asyncio.gather(agent.run(task), agent.run(replace(task, id=2)))
    assert (service.refreshes, service.reuses) == (1, 0)
    after = json.loads(file.read_text())
    assert "made-up-refresh-1" in str(after)
    assert after.get("mcpOAuth") == before.get("mcpOAuth")
    assert all(
        each.headers["authorization"].removeprefix("Bearer ") in str(after) for each in rig.requests
    )


async def test_a_usage_limit_is_waited_out_until_its_reset_and_the_session_goes_on(rig):
    rig.log_in()
    moments = {}

    def limit(request):
        moments["reset"] = reset = int(time.time()) + 3
        headers = {
            "anthropic-ratelimit-unified-status": "rejected",
            "anthropic-ratelimit-unified-reset": reset,
            "anthropic-ratelimit-unified-representative-claim": "five_hour",
            "x-codex-primary-used-percent": 100,
            "x-codex-primary-reset-at": reset,
        }
        body = {"error": {"type": "usage_limit_reached", "message": "Limit", "resets_at": reset}}
        return Answer(status=429, headers=headers, raw=json.dumps(body))

    def done(request):
        moments["resumed"] = time.time()
        return Answer("Done")

    rig.script = [*rig.harness.shell("echo result-$((6 * 7))"), limit, done]
    report = await rig.run()
    assert report.summary == "Done"
    assert moments["resumed"] >= moments["reset"]
    assert len(rig.meter.rests) == 1
    assert "result-42" in str(rig.requests[-1].body)
    assert (rig.meter.usage.model_calls, rig.meter.usage.input_tokens) == (2, 200)


@asynccontextmanager
async def lent(store):
    """The copy that a run would get."""
    config = load_config()
    async with ProcessRunner(config.limits) as runner:
        sandbox = Sandbox(runner, config.sandbox, python=Path(sys.executable))
        async with SignIn(store, "copy", ["tokens"], ["mode"]).lend(sandbox) as folder:
            yield folder / "copy"


def stored(number, **more):
    return {
        "tokens": {"access_token": f"access-{number}", "refresh_token": f"refresh-{number}"},
        **more,
    }


@pytest.fixture
def original(tmp_path):
    (tmp_path / "original").write_text("\ufeff" + json.dumps(stored(0, mode="own")) + "\r\n")
    return CredentialFile(tmp_path / "original")


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.05)


async def test_refreshes_travel_both_ways_during_a_run(original):
    async with lent(original) as copy:
        copy.write_text(json.dumps(stored(1, mode="changed", planted="x")))
        await eventually(lambda: original.read() == stored(1, mode="own"))
        original.write(stored(2))
        await eventually(lambda: CredentialFile(copy).read() == stored(2))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda copy: None,
        lambda copy: copy.write_text("{"),
        lambda copy: copy.write_text('{"tokens": {"access_token": "", "refresh_token": ""}}'),
        lambda copy: copy.write_text('{"tokens": 5}'),
        lambda copy: copy.symlink_to(Path.home() / "other"),
        os.mkfifo,
        Path.mkdir,
    ],
)
async def test_a_spoiled_copy_never_reaches_the_user(original, spoil):
    (other := Path.home() / "other").write_text(json.dumps(stored(9)))
    async with lent(original) as copy:
        copy.unlink()
        spoil(copy)
    assert original.read() == stored(0, mode="own")
    assert CredentialFile(other).read() == stored(9)


async def test_a_user_who_signed_out_stays_signed_out(original):
    async with lent(original) as copy:
        original.path.unlink()
        copy.write_text(json.dumps(stored(1)))
    assert not original.path.exists()


async def test_the_keychain_gets_a_refresh_with_no_token_in_a_command_line(
    original, tmp_path, monkeypatch
):
    original.path.write_text(json.dumps(stored(0)))
    (security := tmp_path / "security").write_text(
        f"#!{sys.executable}\nimport shlex, sys\nitem = {str(original.path)!r}\n"
        "if sys.argv[1:] == ['-i']:\n"
        "    open(item, 'wb').write(bytes.fromhex(shlex.split(input())[-1]))\n"
        "else:\n    print(open(item).read())\n"
    )
    security.chmod(0o755)
    monkeypatch.setattr(sign_in, "SECURITY", str(security))
    async with lent(Keychain("service", "user")) as copy:
        assert CredentialFile(copy).read() == stored(0)
        copy.write_text(json.dumps(stored(1)))
    assert original.read() == stored(1)
