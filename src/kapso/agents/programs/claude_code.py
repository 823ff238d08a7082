"""This adapter runs Claude Code without its interactive interface."""

import getpass
import hashlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from kapso.agents.programs.run import SERVER, TOKEN_VARIABLE, Failure, Invocation, Run, json_event
from kapso.agents.programs.runner import ProgramAgent
from kapso.agents.programs.sign_in import CredentialFile, CredentialStore, Keychain, SignIn
from kapso.models.usage import Usage
from kapso.runtime.process import Exit

_TOOLS = "Bash,Read,Edit,Write"
_ALIASES = ("default", "best", "fable", "opus", "sonnet", "haiku", "claude")
# In Claude Code's order. Each comes before the subscription.
_AUTH_VARIABLES = (
    "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY",
    "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN",
)  # fmt: skip
_OFF = ("", "0", "false", "no", "off")
_STORE_VARIABLE, _STORE_FILE = "CLAUDE_SECURESTORAGE_CONFIG_DIR", ".credentials.json"
_LONGEST_OWN_WAIT_MS = 10_000
_INPUT_KINDS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")


class ClaudeCodeAgent(ProgramAgent):
    """Claude Code, signed in with the user's subscription or with a key."""

    name, title, executable = "claude_code", "Claude Code", "claude"
    install = "npm install -g @anthropic-ai/claude-code"
    sign_in_help = "Run `claude auth login` with a subscription, or set a valid ANTHROPIC_API_KEY."
    provider = "anthropic"
    keys = (
        *_AUTH_VARIABLES, "ANTHROPIC_BASE_URL", "ANTHROPIC_CUSTOM_HEADERS",
        "ANTHROPIC_IDENTITY_TOKEN", "ANTHROPIC_AWS_", "ANTHROPIC_BEDROCK_", "ANTHROPIC_FOUNDRY_",
        "ANTHROPIC_VERTEX_", "ANTHROPIC_GOOGLE_CLOUD_",
    )  # fmt: skip
    searches_web = True

    @classmethod
    def signed_in(cls) -> str | None:
        if variable := _auth_method():
            return f"with {variable}"
        return "with its subscription" if _subscription().exists() else None

    @classmethod
    def has_own_sign_in(cls) -> bool:
        own = _settings_variables().keys() & _AUTH_VARIABLES or os.getenv("CLAUDE_CODE_OAUTH_TOKEN")
        return bool(own) or _subscription().exists()

    def find_sign_in(self) -> SignIn | None:
        return None if _auth_method() else _subscription()

    def default_model(self) -> str | None:
        return os.getenv("ANTHROPIC_MODEL") or _user_settings().get("model")

    def priced(self) -> bool:
        """Count Anthropic's models as priced, since Claude Code knows them. It guesses others."""
        return (self.model or "default").startswith(_ALIASES) or super().priced()

    def command(self, run: Run) -> Invocation:
        arguments = ["--print", "--output-format", "stream-json", "--verbose"]
        arguments += ["--include-partial-messages"]  # Only they count a reply's tokens in time.
        tools = "WebSearch" if run.web else _TOOLS
        arguments += ["--tools", tools if run.web or run.task_id is not None else ""]
        arguments += ["--allowedTools", f"{tools},mcp__{SERVER}"]
        arguments += ["--permission-mode", "acceptEdits", "--disable-slash-commands"]
        arguments += ["--setting-sources", "", "--strict-mcp-config"]
        if run.tools:
            headers = {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"}
            server = {"type": "http", "url": run.tools.url, "headers": headers}
            arguments += ["--mcp-config", json.dumps({"mcpServers": {SERVER: server}})]
        if (run.worktree / "CLAUDE.md").is_file():  # Without setting sources it is not read.
            arguments += ["--append-system-prompt-file", "CLAUDE.md"]
        if run.dollars and not super().priced():  # It may pick a model that our table lacks.
            arguments += ["--max-budget-usd", f"{run.dollars:.6f}"]
        arguments += ["--model", self.model] if self.model else []
        arguments += ["--resume", run.session] if run.session else []
        return Invocation(arguments, run.message, self._environment(run))

    def _environment(self, run: Run) -> dict[str, str]:
        timeout_ms = str(int(self.setup.settings.deadline_minutes * 60_000))
        waits = ("BASH_MAX_TIMEOUT_MS", "MCP_TOOL_TIMEOUT", "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT")
        return {
            **_settings_variables(),
            **dict.fromkeys(waits, timeout_ms),
            "CLAUDE_CONFIG_DIR": str(run.folder),
            "CLAUDE_CODE_TMPDIR": str(run.folder),
            _STORE_VARIABLE: str(run.sign_in_folder or _store_folder()),
            "CLAUDE_CODE_MAX_RETRIES": "2",  # enough to refresh a token; then the runner waits
            "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
            # Or an @PATH in a web page or a diff that the prompt quotes would attach that file.
            "CLAUDE_CODE_DISABLE_FILE_MENTIONS": "1",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
        }

    def belongs_in_transcript(self, line: str) -> bool:
        """Leave out fragments, which repeat whole messages and could split a secret in two."""
        return json_event(line).get("type") != "stream_event"

    def read(self, line: str, run: Run) -> None:
        match json_event(line):
            case {"subtype": "init", "mcp_servers": [{"status": "failed" | "needs-auth"}]}:
                run.stop(Failure("it cannot use the campaign's tools"))
            case {"event": {"type": "message_start", "message": dict(message)}}:
                self._begin_call(message, run)
            case {"event": {"type": "message_delta", "usage": dict(tokens)}} if "call" in run.state:
                run.state["call"]["usage"] |= {kind: n for kind, n in tokens.items() if n}
            case {"type": "assistant", "message": dict(message), "session_id": str(session)}:
                if message.get("model") != "<synthetic>":  # an error that poses as a reply
                    self._begin_call(message, run)
                    run.session = session
                    _read_message(message, run)
            case {"tool_use_result": {"query": _, "results": list(results)}}:
                run.found = [*(run.found or ()), *_addresses(results)]
            case {"subtype": "status", "status": "requesting"}:
                self._record_call(run)
            case {"rate_limit_info": {"status": "rejected", "resetsAt": int(moment)}}:
                run.state["resets"] = moment
            case {"subtype": "api_retry", "retry_delay_ms": delay} as retry:
                if delay > _LONGEST_OWN_WAIT_MS:
                    moment = time.time() + delay / 1000
                    run.stop(Failure(str(retry.get("error")), retry.get("error_status"), moment))
            case {"type": "result"} as result:
                self._read_result(result, run)

    def conclude(self, run: Run, ended: Exit | None) -> None:
        self._record_call(run)
        if run.state.pop("unpriced", False):
            run.spend(Usage(cost_usd=None))

    def _begin_call(self, message: dict[str, Any], run: Run) -> None:
        if run.state.get("call", {}).get("id") != message["id"]:
            self._record_call(run)
            run.state["call"] = message

    def _record_call(self, run: Run) -> None:
        """Record the latest call's usage.

        This waits until its tools have run, which it paid for.
        """
        if call := run.state.pop("call", None):
            kinds = ("input", "cache_read_input", "cache_creation_input", "output")
            fresh, read, written, output = (call["usage"].get(f"{k}_tokens") or 0 for k in kinds)
            usage = self.price(call["model"], fresh + read + written, output, read, written)
            if usage.cost_usd is None:  # Its own figure, at the end, may make up for that.
                run.state["unpriced"], usage = True, usage.model_copy(update={"cost_usd": 0.0})
            run.spend(usage)

    def _read_result(self, result: dict[str, Any], run: Run) -> None:
        """Take the totals, and the last message or the failure, from the final event."""
        self._record_call(run)
        models = result.get("modelUsage", {})
        guessed = any(each.get("costBasis") == "unknown" for each in models.values())
        trusted = not guessed and not any(map(self.has_own_price, models))
        if trusted:
            run.state.pop("unpriced", None)
        total = Usage(  # of the session, with the calls that it makes on the side
            input_tokens=sum(each.get(k, 0) for each in models.values() for k in _INPUT_KINDS),
            output_tokens=sum(each["outputTokens"] for each in models.values()),
            cost_usd=result.get("total_cost_usd", 0.0) if trusted else 0.0,
        )
        run.spend_up_to(total)
        resets = run.state.pop("resets", None)
        if result.get("subtype") == "error_max_budget_usd":
            run.stop(None)
        elif result.get("is_error"):
            message = result.get("result") or "; ".join(result.get("errors") or [result["subtype"]])
            status = result.get("api_error_status")
            run.failure = Failure(message, status, resets if status == 429 else None)
        else:
            run.text, run.finished = result.get("result", ""), True


def _read_message(message: dict[str, Any], run: Run) -> None:
    for block in message["content"]:
        match block:
            case {"type": "text", "text": str(text)}:
                run.text = text
            case {"type": "tool_use", "name": str(tool), "input": dict(given)}:
                subject = given.get("command") or given.get("file_path") or ""
                run.announce_step(tool.removeprefix(f"mcp__{SERVER}__"), subject)


def _addresses(results: list[Any]) -> list[str]:
    """Return the URLs of a web search, whose lists of hits alternate with the model's remarks."""
    return [hit["url"] for each in results if isinstance(each, dict) for hit in each["content"]]


def _auth_method() -> str | None:
    """Return the variable that signs Claude Code in, or None if it would use a subscription."""
    variables = {**os.environ, **_settings_variables()}
    return next(
        (name for name in _AUTH_VARIABLES if variables.get(name, "").lower() not in _OFF), None
    )


def _config_folder() -> Path:
    return Path(os.getenv("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def _user_settings() -> dict[str, Any]:
    return CredentialFile((_config_folder() / "settings.json").resolve()).read()


def _settings_variables() -> dict[str, str]:
    """Return what the user's settings say about reaching a model. Hooks and plugins stay out."""
    env = _user_settings().get("env")
    wanted = ("ANTHROPIC_", "CLAUDE_CODE_USE_", "CLAUDE_CODE_OAUTH_TOKEN", "AWS_", "CLOUD_ML_")
    pairs = env.items() if isinstance(env, dict) else ()
    return {name: str(value) for name, value in pairs if name.startswith(wanted)}


def _store_folder() -> str:
    """Return the sign-in's folder as the user spells it, since it names the keychain's item.

    It is empty for the usual folder.
    """
    return os.getenv(_STORE_VARIABLE, os.getenv("CLAUDE_CONFIG_DIR", ""))


def _subscription() -> SignIn:
    folder = _store_folder()
    store: CredentialStore = CredentialFile(
        Path(folder or Path.home() / ".claude", _STORE_FILE).resolve()
    )
    if sys.platform == "darwin":
        suffix = f"-{hashlib.sha256(folder.encode()).hexdigest()[:8]}" if folder else ""
        keychain = Keychain(f"Claude Code-credentials{suffix}", getpass.getuser())
        store = keychain if keychain.read() else store
    return SignIn(store, _STORE_FILE, renewed=["claudeAiOauth"])
