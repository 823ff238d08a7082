"""This adapter runs Codex without its interactive interface."""

import json
import os
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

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
from kapso.agents.programs.sign_in import CredentialFile, SignIn
from kapso.errors import AgentUnavailable
from kapso.runtime.process import Exit

_STORE_FILE = "auth.json"
_KEPT_SETTINGS = ("model_reasoning_effort", "service_tier", "openai_base_url", "chatgpt_base_url")
_SERVER_SETTINGS = (
    "name", "base_url", "query_params", "requires_openai_auth", "supports_standalone_web_search",
)  # fmt: skip
_DISABLED_FEATURES = ("apps", "plugins", "multi_agent", "goals", "unbounded_connection_retries")
_TOKEN_KINDS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
_HEAD_START_SECONDS = 5


class CodexAgent(ProgramAgent):
    """Codex, signed in with the user's own login or with a key."""

    name, title, executable = "codex", "Codex", "codex"
    install = "npm install -g @openai/codex"
    sign_in_help = "Run `codex login`, or set OPENAI_API_KEY to a key for this model."
    provider, keys = "openai", ()  # It gets one key, from `command`.
    searches_web = True

    @classmethod
    def signed_in(cls) -> str | None:
        if _uses_login():
            return "with its own login"
        variable = _key_variable()
        if os.getenv(variable):
            return f"with {variable}"
        return "by address" if _server() else None

    @classmethod
    def has_own_sign_in(cls) -> bool:
        return _login().exists() and cls.signed_in() is not None

    def find_sign_in(self) -> SignIn | None:
        return _login() if _uses_login() else None

    def default_model(self) -> str | None:
        """Return the user's model or, under a cost budget, one whose price is known beforehand."""
        models = self.setup.models
        usual = models.defaults.get(self.provider) if models and self.setup.cost_budget else None
        return _user_settings().get("model") or usual

    def command(self, run: Run) -> Invocation:
        if not self.signed_in():
            raise AgentUnavailable(f"Codex is not signed in. {self.sign_in_help}")
        env = {"CODEX_HOME": str(run.folder)}
        if self.sign_in:
            with suppress(FileExistsError):  # Codex rewrites the file in place.
                (run.folder / _STORE_FILE).symlink_to((run.sign_in_folder or _home()) / _STORE_FILE)
        elif key := os.getenv(_key_variable()):
            env["CODEX_API_KEY"] = key
        arguments = ["exec", "--json", "--skip-git-repo-check"]
        for name, value in self._settings_for(run).items():
            arguments += ["--config", f"{name}={_toml(value)}"]
        last = ["resume", run.session, "-"] if run.session else ["-"]
        # Its helper programs lie beside its own folder.
        package = self.path.resolve().parents[1]
        read = [package] if (package / "codex-package.json").exists() else []
        return Invocation(arguments, run.prompt, env, read, last)

    def _settings_for(self, run: Run) -> dict[str, Any]:
        settings = {k: value for k, value in _user_settings().items() if k in _KEPT_SETTINGS}
        settings |= {f"features.{name}": False for name in _DISABLED_FEATURES}
        settings |= {
            "approval_policy": "never",
            # Its own sandbox cannot start inside ours, and every tool would fail.
            "sandbox_mode": "danger-full-access" if run.confined else "workspace-write",
            "sandbox_workspace_write.network_access": True,
            "allow_login_shell": False,  # A login shell would lose the campaign's Python.
            "cli_auth_credentials_store": "file",
            "analytics.enabled": False,
            "web_search": "live" if run.web else "disabled",
            "features.shell_tool": run.task_id is not None,
        }
        if self.model:
            settings["model"] = self.model
        if server := _server():
            key = {"env_key": "CODEX_API_KEY"} if os.getenv(_key_variable()) else {}
            retries = {"request_max_retries": 1, "stream_max_retries": 1}
            # Other fields may hold a secret, which must stay out of a command line.
            shared = {k: value for k, value in server.items() if k in _SERVER_SETTINGS}
            settings["model_provider"] = SERVER
            settings[f"model_providers.{SERVER}"] = {"name": SERVER, **shared, **key, **retries}
        if run.tools:
            settings[f"mcp_servers.{SERVER}"] = {
                "url": run.tools.url,
                "bearer_token_env_var": TOKEN_VARIABLE,
                "required": True,
                "default_tools_approval_mode": "approve",  # or calls are cancelled in silence
                "tool_timeout_sec": self.setup.settings.deadline_minutes * 60,
            }
        return settings

    def read(self, line: str, run: Run) -> None:
        match json_event(line):
            case {"type": "thread.started", "thread_id": str(thread)}:
                run.state["thread"] = thread
            case {"item": {"type": "agent_message", "text": str(text)}}:
                run.text = text
            case {"item": {"type": "web_search"} as search}:
                hits = search.get("results") or ()  # Older models do not disclose them.
                run.found = [*(run.found or ()), *(hit["url"] for hit in hits if "url" in hit)]
            case {"type": "item.started", "item": dict(item)}:
                _announce(item, run)
            case {"type": "item.completed", "item": {"status": _}}:  # A tool has run.
                self._read_log(run)
            case {"type": "error", "message": str(message)} if "status 401" in message:
                run.stop(Failure(message))
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                run.failure = Failure(message)
            case {"type": "turn.completed", "usage": dict(tokens)}:
                run.finished, run.state["total"] = True, tokens

    def conclude(self, run: Run, ended: Exit | None) -> None:
        self._read_log(run)
        if (total := run.state.pop("total", None)) and not run.usage.model_calls:
            self._record_call(total, run)  # a version whose log has no usage
        resets = run.state.pop("resets", None)
        if run.failure and run.failure.limited:
            run.failure = Failure(run.failure.message, retry_at=resets)

    def _read_log(self, run: Run) -> None:
        """Read usage from the session's log after each call. The output has it only at the end."""
        for path in run.folder.glob("sessions/*/*/*/*.jsonl"):
            for record in new_events(path, run):
                self._read_record(record, run)

    def _read_record(self, record: dict[str, Any], run: Run) -> None:
        match record:
            case {"type": "turn_context", "payload": {"model": str(model)}}:
                run.state["model"] = model
            case {"type": "token_usage_record", "payload": {"usage": dict(tokens)}}:
                self._record_call(tokens, run)
                run.session = run.state.get("thread")
            case {"payload": {"rate_limits": dict(limits)}}:
                windows = filter(None, map(limits.get, ("primary", "secondary")))
                full = [each.get("resets_at") or 0 for each in windows if each["used_percent"] > 99]
                run.state["resets"] = max(full, default=None)

    def _record_call(self, tokens: dict[str, int], run: Run) -> None:
        model = run.state.get("model") or self.model or ""
        run.spend(self.price(model, *(tokens.get(kind) or 0 for kind in _TOKEN_KINDS)))


def _announce(item: dict[str, Any], run: Run) -> None:
    match item:
        case {"command": str(command)}:
            run.announce_step("run", command.partition(" -c ")[2] or command)
        case {"changes": [{"path": str(path)}, *_]}:
            run.announce_step("edit", path)
        case {"tool": str(tool)}:
            run.announce_step(tool)


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(name)}={_toml(each)}" for name, each in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def _home() -> Path:
    return Path(os.getenv("CODEX_HOME") or Path.home() / ".codex").resolve()


def _user_settings() -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return tomllib.loads((_home() / "config.toml").read_text(encoding="utf-8-sig"))
    return {}


def _server() -> dict[str, Any]:
    """Return the settings of a server other than OpenAI's, if the user has configured one."""
    if url := os.getenv("OPENAI_BASE_URL"):
        return {"base_url": url, "env_key": "OPENAI_API_KEY"}
    match _user_settings():
        case {"model_provider": str(name), "model_providers": dict(known)} if name in known:
            return known[name] if isinstance(known[name], dict) else {}
    return {}


def _key_variable() -> str:
    if server := _server():
        return str(server.get("env_key", ""))
    return "CODEX_API_KEY" if os.getenv("CODEX_API_KEY") else "OPENAI_API_KEY"


def _uses_login() -> bool:
    server = _server()
    wanted = server.get("requires_openai_auth") if server else not os.getenv("CODEX_API_KEY")
    return bool(wanted) and _login().exists()


def _login() -> SignIn:
    fixed = ["auth_mode", "OPENAI_API_KEY", "personal_access_token"]
    store = CredentialFile((_home() / _STORE_FILE).resolve())
    return SignIn(store, _STORE_FILE, ["tokens", "last_refresh"], fixed, _HEAD_START_SECONDS)
