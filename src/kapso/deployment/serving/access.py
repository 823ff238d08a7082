"""This module decides who may call a server.

If a token is set, anyone who sends it may. Otherwise programs on this machine may, but not the web
pages in its browsers.
"""

from __future__ import annotations

import hmac
import ipaddress
import os
import re
from collections.abc import Mapping
from typing import Any

from .engine import TOKEN_VARIABLE, shared
from .json_codec import MAX_BYTES, dumps, failure

_PROBES = ("/livez", "/readyz", "/ok")  # of BentoML and LangGraph


def is_loopback(host: str) -> bool:
    """Tell whether `host` is a name or an address by which a machine reaches only itself."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def refusal(method: str, headers: Mapping[str, str], peer: str) -> tuple[int, str] | None:
    """Return the HTTP status and the reason if a request is refused, or else None.

    The names in `headers` must be in lower case.
    """
    host, token = headers.get("host", ""), os.environ.get(TOKEN_VARIABLE)
    if token:
        if not hmac.compare_digest(
            headers.get("authorization", "").encode("latin-1"), f"Bearer {token}".encode()
        ):
            return 401, "Send the token, as `Authorization: Bearer TOKEN`."
    elif not is_loopback(peer) or not is_loopback(re.sub(r":\d{1,5}$", "", host)):
        return 403, f"Without {TOKEN_VARIABLE}, this server answers only on loopback."
    elif headers.get("origin", f"http://{host}") != f"http://{host}":
        return 403, "Pages of other sites may not call this server."
    return _refusal_of_body(headers) if method == "POST" else None


def _refusal_of_body(headers: Mapping[str, str]) -> tuple[int, str] | None:
    length = headers.get("content-length", "")
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        return 415, "Send JSON, with `Content-Type: application/json`."
    if not length.isdecimal():
        return 411, "Send a Content-Length."
    if len(length) > 20 or int(length) > MAX_BYTES:
        return 413, f"A request may have {MAX_BYTES >> 20} MB at most."
    return None


def health() -> tuple[int, bytes]:
    """Return the status and the body for GET /health.

    Anyone may ask, so the reason for a failure goes only to the log.
    """
    answer = shared().health()
    if "error" in answer:
        print(answer["error"], flush=True)
        return 503, dumps(failure("The solution does not load."))
    return 200, dumps(answer)


class AccessMiddleware:
    """Applies the same rules to an ASGI app, and answers `/health` for it."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        elif scope["type"] == "http" and (answer := await self._own_answer(scope)):
            headers = [(b"content-type", b"application/json")]
            await send({"type": "http.response.start", "status": answer[0], "headers": headers})
            await send({"type": "http.response.body", "body": answer[1]})
        else:
            await self._app(scope, receive, send)

    async def _own_answer(self, scope: dict[str, Any]) -> tuple[int, bytes] | None:
        """Return the health or a refusal, or None if the app should answer."""
        import asyncio

        if scope["path"] == "/health":
            return await asyncio.get_running_loop().run_in_executor(None, health)
        headers = {name.decode("latin-1"): v.decode("latin-1") for name, v in scope["headers"]}
        refused = refusal(scope["method"], headers, (scope.get("client") or [""])[0])
        if refused is None or scope["path"] in _PROBES:
            return None
        return refused[0], dumps(failure(refused[1]))
