"""This adapter runs Gemini CLI without its interactive interface, in a home folder of its own."""

import json
import os
import re
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from kapso.agents.programs import google
from kapso.agents.programs.run import (
    SERVER,
    TOKEN_VARIABLE,
    Failure,
    Invocation,
    Run,
    json_event,
    new_events,
)
from kapso.agents.programs.runner import ProgramAgent
from kapso.agents.programs.sign_in import CredentialFile, Credentials, SignIn, secrets_in
from kapso.models.providers import key_variable
from kapso.runtime.process import Exit
from kapso.runtime.sandbox import Shell

_ACCOUNT, _KEY, _VERTEX = "oauth-personal", "gemini-api-key", "vertex-ai"
_SIGN_IN, _RENEWED = "oauth_creds.json", ("access_token", "id_token", "expiry_date")
_NOT_SIGNED_IN = 41
_DAY_MS = 86_400_000


class GeminiAgent(ProgramAgent):
    """Gemini CLI, signed in with the user's Google account, a key, or Vertex AI."""

    name, title, executable = "gemini", "Gemini CLI", "gemini"
    install = "npm install -g @google/gemini-cli"
    sign_in_help = "Run `gemini` and sign in with Google, or set GEMINI_API_KEY to a valid key."
    provider = "google"
    keys = (
        "GEMINI_API_KEY", "GEMINI_CLI_", "GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS",
        "GOOGLE_CLOUD_ACCESS_TOKEN", "GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL",
    )  # fmt: skip

    @classmethod
    def signed_in(cls) -> str | None:
        key = f"with {key_variable(cls.provider)}"
        ways = {_ACCOUNT: "with a Google account", _KEY: key, _VERTEX: "through Vertex AI"}
        return ways.get(_auth_method() or "")

    @classmethod
    def has_own_sign_in(cls) -> bool:
        return _auth_method() == _ACCOUNT

    def find_sign_in(self) -> SignIn | None:
        if not self.has_own_sign_in():
            return None
        return SignIn(_users_sign_in(), _SIGN_IN, _RENEWED, fixed=["refresh_token"])

    @asynccontextmanager
    async def lend_sign_in(self, run: Run, shell: Shell) -> AsyncIterator[None]:
        """Give each run a copy of the sign-in, which Gemini keeps beside that run's settings."""
        async with super().lend_sign_in(run, shell) as lent:
            source = CredentialFile(lent / _SIGN_IN) if lent else _users_sign_in()
            copy = CredentialFile(run.folder / ".gemini" / _SIGN_IN)
            if not run.state:  # Once the program has run, a path in its folder could lead anywhere.
                _write_settings(run)
                if self.sign_in:
                    copy.replace(source.read())
            run.state["hide"] = lambda: shell.sandbox.keep_secret(*secrets_in(copy.read()))
            try:
                yield
            finally:
                if self.sign_in and _is_renewal(renewed := copy.read(), source.read()):
                    source.write(renewed)

    def command(self, run: Run) -> Invocation:
        run.state["counted"] = Counter()
        arguments = ["--output-format", "stream-json", "--approval-mode", "yolo", "--skip-trust"]
        arguments += ["--model", self.model] if self.model else []
        arguments += ["--resume", run.session] if run.session else []
        env = {
            "GEMINI_CLI_HOME": str(run.folder),
            "GEMINI_CLI_NO_RELAUNCH": "true",
            "GEMINI_FORCE_FILE_STORAGE": "true",
            "GEMINI_SANDBOX": "false",
            "GEMINI_TELEMETRY_ENABLED": "false",
            "NO_BROWSER": "true",
        }
        return Invocation(
            arguments, run.message, env | (google.key() if _auth_method() == _KEY else {})
        )

    def read(self, line: str, run: Run) -> None:
        self._record_usage(run)
        match json_event(line):
            case {"type": "init", "session_id": session}:
                run.state["session"], run.text = session, ""
            case {"type": "message", "role": "assistant", "content": piece}:
                run.text += piece
            case {"type": "tool_use", "tool_name": tool, "parameters": dict(given)}:
                run.state["hide"]()  # The tool could print a token that was just renewed.
                run.session, run.text = run.state["session"], ""
                run.announce_step(tool, given.get("command") or given.get("file_path", ""))
            case {"type": "error", "message": message}:
                run.state["error"] = message
            case {"type": "result", "status": status, "stats": stats} as result:
                self._record_other_usage(stats["models"], run)
                run.finished = status == "success"
                if not run.finished:
                    message = result.get("error", {}).get("message") or run.state.get("error", "")
                    run.failure = Failure(message)

    def conclude(self, run: Run, ended: Exit | None) -> None:
        self._record_usage(run)
        if ended and ended.status == _NOT_SIGNED_IN:
            run.failure = Failure("it is not signed in, or cannot renew its sign-in", 401)
        elif ended and run.failure:
            # It exits with the API's status modulo 256.
            status = ended.status + 256
            run.failure = google.failure(run.failure.message, status if status >= 400 else None)

    def _record_usage(self, run: Run) -> None:
        """Record new calls from the saved chats, since the output counts tokens only at the end."""
        for path in run.folder.glob(".gemini/tmp/*/chats/**/*.jsonl"):
            for event in new_events(path, run):
                match event:
                    case {
                        "id": str(call),
                        "model": str(model),
                        "tokens": {"input": int(sent), "total": int(total), "cached": int(cached)},
                    } if call not in run.state["calls"]:
                        run.state["calls"].add(call)
                        self._spend(run, model, sent, total, cached)

    def _record_other_usage(self, totals: dict[str, Any], run: Run) -> None:
        """Record calls outside the chat, such as those that choose a model or shorten history."""
        counted = run.state["counted"]
        for model, tokens in totals.items():
            sent, total, cached = (
                max(0, tokens[kind] - counted[model, kind])
                for kind in ("input_tokens", "total_tokens", "cached")
            )
            if total:
                self._spend(run, model, sent, total, cached)

    def _spend(self, run: Run, model: str, sent: int, total: int, cached: int) -> None:
        counts = {"input_tokens": sent, "total_tokens": total, "cached": cached}
        run.state["counted"].update({(model, kind): count for kind, count in counts.items()})
        # Thinking is billed as output, but only the total includes it.
        run.spend(self.price(model, sent, max(0, total - sent), min(sent, cached)))


def _users_folder() -> Path:
    return Path(os.getenv("GEMINI_CLI_HOME") or Path.home(), ".gemini")


def _users_sign_in() -> CredentialFile:
    return CredentialFile((_users_folder() / _SIGN_IN).resolve())


def _is_renewal(renewed: Credentials, current: Credentials) -> bool:
    """Return whether `renewed` is a newer token for the same sign-in as `current`.

    The user may have signed out or in meanwhile, and another worker may have been quicker.
    """
    match renewed, current:
        case {"expiry_date": int(later)}, {"expiry_date": int(earlier), "refresh_token": token}:
            return later > earlier and renewed.get("refresh_token") == token
    return False


def _auth_method() -> str | None:
    """Return the method that the user chose in Gemini CLI if it is available, else any that is."""
    available = {
        _VERTEX: os.getenv("GOOGLE_GENAI_USE_VERTEXAI") == "true",
        _KEY: bool(google.key()),
        _ACCOUNT: bool(_users_sign_in().read()),
    }
    path = _users_folder() / "settings.json"
    # Not parsed, since it may hold comments.
    settings = path.read_text(errors="replace") if path.is_file() else ""
    chosen = re.findall(r'"selectedType"\s*:\s*"([\w-]+)"', settings)
    return next(filter(available.get, [*chosen, *available]), None)


def _write_settings(run: Run) -> None:
    settings: dict[str, Any] = {
        "security": {"auth": {"selectedType": _auth_method() or _KEY}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {
            "enableAutoUpdate": False,
            "enableAutoUpdateNotification": False,
            "maxAttempts": 1,  # Kapso waits instead, with the deadline stopped.
            "plan": {"enabled": False},
            "topicUpdateNarration": False,
        },
    }
    if run.task_id is None:
        settings["tools"] = {"core": []}
    if run.tools:
        headers = {"Authorization": f"Bearer ${TOKEN_VARIABLE}"}
        server = {"httpUrl": run.tools.url, "headers": headers, "timeout": _DAY_MS}
        settings["mcpServers"] = {SERVER: server}
    (run.folder / ".gemini").mkdir()
    (run.folder / ".gemini/settings.json").write_text(json.dumps(settings))
    run.state["calls"] = set()
