"""This program serves the solution over HTTP: POST /predict, GET /health."""

from __future__ import annotations

import argparse
import json
import os
import signal
import socket
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from .access import health, is_loopback, refusal
from .engine import TOKEN_VARIABLE, shared
from .json_codec import dumps, failure


class PredictionServer(ThreadingTCPServer):
    """Listens on a port or, if `host` is a path, on a Unix socket."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024

    def __init__(self, host: str, port: int, *, behind_loopback: bool) -> None:
        on_file = host.startswith("/")
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        if on_file:
            self.address_family = socket.AF_UNIX
        self.has_local_peers = behind_loopback or on_file
        super().__init__(host if on_file else (host, port), PredictionHandler)  # type: ignore[arg-type]


class PredictionHandler(BaseHTTPRequestHandler):
    """Answers the requests of one connection."""

    protocol_version = "HTTP/1.1"
    timeout = 60
    server: PredictionServer

    def setup(self) -> None:
        self.disable_nagle_algorithm = self.server.address_family != socket.AF_UNIX  # type: ignore[misc]
        super().setup()

    def handle(self) -> None:
        with suppress(ConnectionError):  # The caller has left.
            super().handle()

    def do_GET(self) -> None:
        self._send(*health()) if self.path == "/health" else self._not_found()

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        peer = "localhost" if self.server.has_local_peers else self.client_address[0]
        if refused := refusal("POST", headers, peer):
            self._refuse(*refused)
        elif self.path != "/predict":
            self._not_found()
        else:
            self._predict(self.rfile.read(int(headers["content-length"])))

    def log_message(self, *_: Any, **__: Any) -> None:
        """Log no requests, so that the log has only what the solution prints."""

    def _predict(self, body: bytes) -> None:
        try:
            line = dumps(json.loads(body))
        except (ValueError, RecursionError) as error:
            self._refuse(400, f"The body is not valid JSON: {error}")
        else:
            answer = shared().call_json(line)
            self._send(200 if answer.startswith(b'{"status":"success"') else 500, answer)

    def _not_found(self) -> None:
        self._refuse(404, "This server has POST /predict and GET /health.")

    def _refuse(self, status: int, reason: str) -> None:
        self.close_connection = True  # The body may be unread.
        self._send(status, dumps(failure(reason)))

    def _send(self, status: int, body: bytes) -> None:
        closing = "Connection: close\r\n" if self.close_connection else ""
        head = (
            f"HTTP/1.1 {status} {self.responses[status][0]}\r\n{closing}"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        self.wfile.write(head.encode() + body)


def main() -> None:
    """Load the solution, and serve it until the process is interrupted."""
    parser = argparse.ArgumentParser("python -m kapso_serving", description=__doc__)
    parser.add_argument("--host", default="127.0.0.1", help="an address, or a Unix socket's path")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument(
        "--behind-loopback",
        action="store_true",
        help="it runs in a container whose port is published on loopback, so it needs no token",
    )
    parser.add_argument("--env-stdin", action="store_true", help="read variables, as JSON")
    options = parser.parse_args()
    if options.env_stdin:
        os.environ.update(json.loads(sys.stdin.readline()))
    is_local = options.behind_loopback or options.host[:1] == "/" or is_loopback(options.host)
    if not is_local and not os.environ.get(TOKEN_VARIABLE):
        parser.error(f"to listen on {options.host}, set {TOKEN_VARIABLE} to a secret")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        if error := shared().health().get("error"):
            sys.exit(error)
        with PredictionServer(
            options.host, options.port, behind_loopback=options.behind_loopback
        ) as server:
            server.serve_forever()


if __name__ == "__main__":
    main()
