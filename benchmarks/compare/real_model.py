"""A real model behind the same counting server."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.compare.drivers.job import post
from benchmarks.compare.server import Body, Model

CONTEXT_TOKENS = 8192
SAMPLING = {"temperature": 0.8, "max_tokens": 400}


def forwarded(url: str, name: str, key: str, seed: int) -> Model:
    """Every engine gets the same sampling settings, whatever it asks for."""

    def answer(request: Body, call: int) -> tuple[str, Body]:
        body = {"model": name, "messages": request["messages"], "seed": 1000 * seed + call}
        return "real", post(url, {**body, **SAMPLING}, key)

    return answer


@asynccontextmanager
async def serving(name: str, url: str | None) -> AsyncIterator[tuple[str, str]]:
    """The address and key of the model: the given server's, or else the embedded runtime's."""
    if url:
        yield url, os.environ.get("BENCHMARK_MODEL_KEY", "none")
        return
    from kapso.config import load_config
    from kapso.models.embedded.local_server import LocalServer
    from kapso.models.providers import find_endpoint
    from kapso.runtime.process import ProcessRunner

    async with ProcessRunner(load_config().limits) as runner:
        server = LocalServer(find_endpoint(f"local:{name}"), CONTEXT_TOKENS, runner)
        try:
            endpoint = await server.start(print)
            yield endpoint.url, endpoint.key
        finally:
            await asyncio.shield(server.stop())
