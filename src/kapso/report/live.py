"""This module serves the live report to a browser on this machine."""

import json
import re
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from secrets import compare_digest, token_urlsafe

from kapso.errors import InputError, KapsoError
from kapso.report.data import experiment_details, report_data
from kapso.report.page import page
from kapso.workspace.stored import campaign_root

# Any port will do, for `ssh -L`. Any other host name could be a web page's DNS rebinding.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class LiveServer(ThreadingHTTPServer):
    """Serves one campaign's report on loopback, at `url`.

    The address holds a token, since other users and the campaign's agents reach loopback too.
    """

    def __init__(self, root: Path, port: int) -> None:
        report_data(root, details=False)  # refuse now what could never be shown
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(f"Cannot use port {port}: {error.strerror}. Name another.") from None
        self.root, self.token = root, token_urlsafe(12)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.token}/"


class _Handler(BaseHTTPRequestHandler):
    server: LiveServer
    timeout = 30

    def do_GET(self) -> None:
        token, slash, name = self.path.partition("?")[0].removeprefix("/").partition("/")
        known = slash and compare_digest(token.encode(), self.server.token.encode())
        if not (known and _LOOPBACK.fullmatch(self.headers.get("Host", ""))):
            self._send(HTTPStatus.FORBIDDEN, "Open the address that `kapso report` printed.")
            return
        try:
            self._answer(campaign_root(self.server.root), name)
        except (KapsoError, OSError) as error:
            self._send(HTTPStatus.SERVICE_UNAVAILABLE, str(error))

    def log_message(self, format: str, *args: object) -> None:  # noqa: A002
        """Log nothing, since the page asks every few seconds."""

    def _answer(self, root: Path, name: str) -> None:
        if not name:
            self._send(HTTPStatus.OK, page(report_data(root, details=False)), "text/html")
        elif name == "campaign.json":
            self._send_json(report_data(root, details=False))
        elif asked := re.fullmatch(r"([0-9]{1,9})\.json", name):
            self._send_json(experiment_details(root, int(asked[1])))
        else:
            self._send(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _send_json(self, data: object) -> None:
        self._send(HTTPStatus.OK, json.dumps(data), "application/json")

    def _send(self, status: HTTPStatus, text: str, kind: str = "text/plain") -> None:
        body = text.encode(errors="replace")
        own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        with suppress(ConnectionError):  # the tab was closed
            self.send_response(status)
            for header, value in (_HEADERS | own).items():
                self.send_header(header, value)
            self.end_headers()
            self.wfile.write(body)
