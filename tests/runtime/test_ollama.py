"""The real Ollama, with a small real model."""

import os
import shutil
import socket
import subprocess

import httpx2
import pytest

from kapso.agents.auto import ollama_models
from kapso.errors import AgentUnavailable
from kapso.models.exceptions import ToolsUnsupported
from kapso.models.tool import Tool
from tests.support.model_client import CountingMeter, model_client
from tests.support.projects import wait_until

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("ollama"), reason="needs ollama on PATH"),
]


@pytest.fixture
def address(tmp_path, monkeypatch):
    from kapso.models.embedded.weights import find_weights

    weights = find_weights("HuggingFaceTB/SmolLM2-135M-Instruct", print)
    (tmp_path / "Modelfile").write_text(f'FROM "{weights}"')
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    monkeypatch.setenv("OLLAMA_HOST", address)
    with subprocess.Popen(
        ["ollama", "serve"], env={**os.environ, "OLLAMA_NO_CLOUD": "1"}
    ) as server:
        try:
            wait_until(lambda: subprocess.run(["ollama", "list"]).returncode == 0)
            subprocess.run(["ollama", "create", "small"], cwd=tmp_path, check=True)
            yield address
        finally:
            server.terminate()


async def test_it_is_found_and_behaves_as_assumed(address):
    async def look() -> str:
        return ""

    assert ollama_models() == ["small:latest"]
    meter = CountingMeter()
    async with model_client("ollama:small") as client, model_client("ollama:other") as missing:
        reply = await client.ask("Tell a long story.", meter=meter, seed=1, max_tokens=4)
        with pytest.raises(ToolsUnsupported):
            await client.converse("Look.", [Tool("look", "Looks.", look)], meter=meter, max_turns=1)
        with pytest.raises(AgentUnavailable, match="ollama pull other"):
            await missing.ask("Hello", meter=meter)
    assert (bool(reply.text), reply.cut_off) == (True, True)
    assert [(usage.output_tokens, usage.cost_usd) for usage in meter.usages] == [(4, 0)]
    (loaded,) = httpx2.get(f"http://{address}/api/ps", trust_env=False).json()["models"]
    assert loaded["context_length"] >= client.context_tokens
