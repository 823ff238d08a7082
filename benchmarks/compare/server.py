"""An OpenAI-style server on loopback that notes when each call is asked and answered."""

import json
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from benchmarks.compare.proposer import Proposer

Body = dict[str, Any]
Model = Callable[[Body, int], tuple[str, Body]]
"""From a request and its number to the kind of answer and the completion."""


def simulated(proposer: Proposer, latency: float) -> Model:
    def answer(request: Body, call: int) -> tuple[str, Body]:
        prompt = "\n".join(message["content"] for message in request["messages"])
        kind, text = proposer.reply(prompt, call)
        time.sleep(latency)
        message = {"role": "assistant", "content": text}
        read, written = len(prompt) // 4, len(text) // 4
        usage = {"prompt_tokens": read, "completion_tokens": written}
        return kind, {
            "id": f"call-{call}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {**usage, "total_tokens": read + written},
        }

    return answer


class ModelServer(ThreadingHTTPServer):
    """Calls beyond `most_calls` are never answered."""

    request_queue_size = 128

    def __init__(self, model: Model, most_calls: int | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.asked: list[float] = []
        self.answered: list[float] = []
        self.kinds: Counter[str] = Counter()
        self._model = model
        self._most_calls = most_calls
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.2,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self.shutdown()
        self.server_close()

    def answer(self, request: Body) -> Body:
        with self._lock:
            call = len(self.asked)
            self.asked.append(time.time())
        if self._most_calls is not None and call >= self._most_calls:
            self._closing.wait()
            return {}
        kind = "error"
        try:
            kind, completion = self._model(request, call)
        finally:
            with self._lock:
                self.answered.append(time.time())
                self.kinds[kind] += 1
        return completion


class _Handler(BaseHTTPRequestHandler):
    server: ModelServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # Engines are killed when their time is up.
            super().handle()

    def do_POST(self) -> None:
        length = int(self.headers["Content-Length"])
        if len(request := self.rfile.read(length)) < length:
            raise ConnectionResetError
        body = json.dumps(self.server.answer(json.loads(request))).encode()
        head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        self.wfile.write(f"{head}\r\n\r\n".encode() + body)
