import asyncio
import json
from contextlib import asynccontextmanager, suppress

import httpx2
import psutil
import pytest

from kapso.config import load_config
from kapso.errors import AgentCrashed, AgentUnavailable, InputError
from kapso.models.exceptions import PromptTooLong
from kapso.runtime.process import ProcessRunner
from tests.support.model_client import CountingMeter, model_client

pytest.importorskip("xllamacpp", reason="needs the local extra")
from kapso.models.embedded.weights import choose_gguf

pytestmark = pytest.mark.anyio
SMALL_MODEL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
SHARDS = ["m-q4_k_m-00001-of-00002.gguf", "m-q4_k_m-00002-of-00002.gguf"]


@asynccontextmanager
async def embedded(name, **override):
    async with (
        ProcessRunner(load_config().limits) as runner,
        model_client(name, runner, **override) as client,
    ):
        yield client


def runtimes():
    children = psutil.Process().children(recursive=True)
    alive = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in alive if "kapso.models.embedded.child" in child.cmdline()]


@pytest.mark.parametrize(
    ("files", "wanted", "chosen"),
    [
        (["m-F16.gguf", "m-Q8_0.gguf", "m-Q4_K_M.gguf"], "", ["m-Q4_K_M.gguf"]),
        (["m-Q6_K_L.gguf", "m-Q6_K.gguf", "m-Q4_K_M.gguf"], "q6_k", ["m-Q6_K.gguf"]),
        (["mmproj-Q8_0.gguf", "only.gguf"], "", ["only.gguf"]),
        (SHARDS[::-1], "", SHARDS),
        ([*SHARDS, "m-q4_k_m.gguf"], "", ["m-q4_k_m.gguf"]),
        (["model.safetensors"], "", []),
    ],
)
def test_one_model_is_chosen_from_a_repository(files, wanted, chosen):
    assert choose_gguf(files, wanted) == chosen


def test_a_missing_quantisation_lists_the_others():
    with pytest.raises(InputError, match=r"m-Q8_0\.gguf"):
        choose_gguf(["m-Q8_0.gguf"], "Q2")


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("./missing.gguf", "does not exist"),
        ("broken.gguf", "whole GGUF model"),
        ("other", "Name a GGUF"),
        ("nobody/nothing", "cannot get nobody/nothing"),
    ],
)
async def test_a_model_that_cannot_load_says_why(tmp_path, monkeypatch, capfd, model, advice):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tmp_path / "broken.gguf").write_text("half a download")
    (tmp_path / "other").mkdir()
    (tmp_path / "other/model.safetensors").touch()
    (tmp_path / "other/config.json").write_text(json.dumps({"model_type": "qwen3"}))
    async with embedded(f"local:{model}") as client:
        with pytest.raises(AgentUnavailable, match=advice):
            await client.ask("Hello", meter=CountingMeter())
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
async def test_a_real_model_answers_and_seeds_vary_it(capfd):
    meter = CountingMeter()
    async with embedded(SMALL_MODEL) as client:
        question = "What is the capital of France?"
        facts = [client.ask(question, meter=meter, seed=seed, max_tokens=30) for seed in range(3)]
        assert any("Paris" in reply.text for reply in await asyncio.gather(*facts))
        stories = [
            await client.ask("Tell a long story.", meter=meter, seed=seed, max_tokens=24)
            for seed in (1, 2, 3, 1)
        ]
        [port] = {
            held.laddr.port
            for process in runtimes()
            for held in process.net_connections()
            if held.status == psutil.CONN_LISTEN
        }
        stranger = httpx2.post(f"http://127.0.0.1:{port}/v1/chat/completions", trust_env=False)
    assert stranger.status_code == 401
    assert len(set(stories[:3])) == 3
    assert stories[0] == stories[3]
    assert stories[0].cut_off
    assert {usage.cost_usd for usage in meter.usages} == {0}
    assert any("loading" in reason for reason in meter.waits)
    assert not runtimes()
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
async def test_the_runtime_outlasts_a_long_prompt_a_cancellation_and_a_kill():
    meter = CountingMeter()
    async with embedded(SMALL_MODEL, context_tokens=2048) as client:
        with pytest.raises(PromptTooLong):
            await client.ask("1 " * 2000, meter=meter)
        assert client.context_tokens < 2048
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.ask("Tell a long story. " * 300, meter=meter), 0.05)
        assert (await client.ask("Hello", meter=meter, seed=1, max_tokens=5)).text
        runtimes()[-1].kill()
        with suppress(AgentCrashed):  # A request that comes before the news of the death fails.
            await client.ask("Hello", meter=meter, max_tokens=1)
        assert (await client.ask("Hello", meter=meter, seed=1, max_tokens=5)).text
