"""A stand-in for a provider's token service, on loopback. Each refresh token works once.

It answers directly, and also as the proxy that a program is told to use for HTTPS, where it ends
the tunnel itself with a certificate that only the test trusts.
"""

import base64
import json
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HOST = "platform.claude.com"


def jwt(claims):
    parts = [
        json.dumps(part).encode() for part in ({"alg": "none", "typ": "JWT"}, claims, "made up")
    ]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


class _Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_response(200 if self.path == f"{HOST}:443" else 502)
        self.end_headers()
        if self.path == f"{HOST}:443":
            with suppress(OSError), self.server.tls.wrap_socket(self.connection, True) as inner:
                _Handler(inner, self.client_address, self.server)

    def do_POST(self):
        sent = self.rfile.read(int(self.headers["Content-Length"])).decode()
        service = self.server
        with service.lock:
            fresh = f"made-up-refresh-{service.refreshes}" in sent
            service.refreshes += fresh
            service.reuses += not fresh
        time.sleep(0.3)  # long enough for two that do not take turns to collide
        tokens = {
            "access_token": jwt({"exp": int(time.time()) + 9999}),
            "refresh_token": f"made-up-refresh-{service.refreshes}",
            "expires_in": 9999,
            "scope": "user:inference user:profile",
        }
        body = json.dumps(tokens if fresh else {"error": "invalid_grant"}).encode()
        self.send_response(200 if fresh else 400)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def token_service(folder, monkeypatch):
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = (
        f"req -x509 -newkey rsa:2048 -nodes -subj /CN={HOST} -addext subjectAltName=DNS:{HOST}"
    )
    files = ["-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as service:
        service.refreshes, service.reuses, service.lock = 0, 0, threading.Lock()
        service.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        service.tls.load_cert_chain(certificate, key)
        url = f"http://127.0.0.1:{service.server_port}"
        for name in ("https_proxy", "HTTPS_PROXY"):
            monkeypatch.setenv(name, url)
        monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(certificate))
        monkeypatch.setenv("CODEX_REFRESH_TOKEN_URL_OVERRIDE", url)
        threading.Thread(target=service.serve_forever, args=(0.01,), daemon=True).start()
        yield service
        service.shutdown()
