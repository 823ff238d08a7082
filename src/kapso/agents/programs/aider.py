"""This adapter runs Aider for one message."""

import json
import os
import re
import site
from collections.abc import Iterator

from kapso.agents.base import AgentSetup
from kapso.agents.programs.litellm_agent import LiteLLMAgent
from kapso.agents.programs.run import Failure, Invocation, Run, new_events, read_untrusted
from kapso.errors import InputError
from kapso.runtime.process import Exit
from kapso.runtime.scratch import remove_folder
from kapso.text import macros

_FLAGS = (
    "--yes-always", "--no-auto-commits", "--no-dirty-commits", "--no-gitignore", "--no-analytics",
    "--no-check-update", "--no-show-release-notes", "--no-show-model-warnings", "--no-detect-urls",
    "--no-suggest-shell-commands", "--no-pretty", "--no-fancy-input", "--no-stream",
    # Above this it has the chat summarised, in a call that it does not report.
    "--max-chat-history-tokens=100000000",
)  # fmt: skip
_LOGS = ("analytics-log", "chat-history-file", "input-history-file", "llm-history-file")
_ENV = {
    "BROWSER": "true",  # It opens the links in error messages.
    "COLUMNS": "100000",
    "HF_HUB_OFFLINE": "1",  # LiteLLM would download tokenizers.
    "PYTHONPATH": "",  # The project's modules must not stand in for Aider's.
}
_STATUSES = {
    "AuthenticationError": 401, "PermissionDeniedError": 403, "NotFoundError": 404,
    "RateLimitError": 429, "InternalServerError": 500, "BadGatewayError": 502,
    "ServiceUnavailableError": 503,
}  # fmt: skip
_ERROR = re.compile(r"litellm\.\w+: |Model \S+ has hit a token limit")
_REPLY = re.compile(r"^LLM RESPONSE .*\n((?:ASSISTANT .*\n)+)", re.MULTILINE)
_PRICES = ".aider/caches/model_prices_and_context_window.json"
_EDIT = "<<<<<<< SEARCH"
_SHOWN_BYTES = 120_000
_LONGEST_REPLY = 32_000


class AiderAgent(LiteLLMAgent):
    """Aider, which is shown the likely files and asks for others from its repository map."""

    name, title, executable = "aider", "Aider", "aider"
    install = "uv tool install --python 3.12 aider-chat"
    speaks_mcp = False

    def __init__(self, setup: AgentSetup) -> None:
        super().__init__(setup)
        # Without the key it would wait for a sign-in in the browser.
        if self.provider == "openrouter" and not os.getenv("OPENROUTER_API_KEY"):
            raise InputError(f"The model {setup.model_name} needs a key. Set OPENROUTER_API_KEY.")

    def command(self, run: Run) -> Invocation:
        if not run.state:
            self._write_settings(run)
        run.state["error"] = []
        arguments = [*_FLAGS, *(f"--{log}={run.folder / log}" for log in _LOGS)]
        arguments += [f"--model={self.litellm_name}"]
        arguments += ["--restore-chat-history"] if run.session else []
        arguments += [] if (run.worktree / ".git").exists() else ["--no-git"]
        message = run.message
        if run.task_id is None:
            arguments += ["--chat-mode=ask", "--map-tokens=0"]
        else:
            # The brief is no message, since Aider adds every file that a message names.
            arguments += ["--edit-format=diff", f"--read={run.folder}/task.md", *self._files(run)]
            message = message if run.session else macros(__package__, "prompts.md.j2").aider_start()
        arguments += ["--message-file", str(run.write("message", message))]
        home = {"HOME": str(run.folder), "PYTHONUSERBASE": site.getuserbase()}
        return Invocation(arguments, env=self.litellm_env | _ENV | home)

    def read(self, line: str, run: Run) -> None:
        # Metering may end it, which must not happen between a paid reply and its edits.
        if line.startswith((_EDIT, "```")):
            run.state["editing"] = True
        elif line.startswith(("Applied edit to ", "The LLM did not conform")):
            run.state["editing"] = False
        if run.task_id is not None and not run.state.get("editing"):
            self._record_usage(run)
        if line.startswith("Tokens: "):  # What came before was the model's reply.
            run.state["error"] = []
        elif line.startswith("Retrying in ") and run.state["error"]:
            run.stop(self._error(run))
        elif run.state["error"] or _ERROR.match(line):
            run.state["error"].append(line)
        elif line.startswith(("Applied edit to ", "Added ")):
            run.announce_step(line)

    def conclude(self, run: Run, ended: Exit | None) -> None:
        self._record_usage(run)
        run.text = _reply(run)
        for cache in run.worktree.glob(".aider.tags.cache.v*"):
            remove_folder(str(cache))
        if ended and run.state["error"]:  # It exits with 0 all the same.
            run.failure = self._error(run)
        elif ended:
            run.finished = bool(run.text)

    def _error(self, run: Run) -> Failure:
        lines = run.state["error"]
        status = next((code for kind, code in _STATUSES.items() if kind in lines[0]), None)
        return self.failure("\n".join(lines), status)

    def _record_usage(self, run: Run) -> None:
        """Record new calls from Aider's local analytics log, since its output rounds the tokens."""
        for event in new_events(run.folder / "analytics-log", run):
            if event.get("event") == "message_send":
                call, run.session = event["properties"], "chat-history-file"
                run.spend(
                    self.usage_of_call(
                        call["prompt_tokens"], call["completion_tokens"], call["cost"]
                    )
                )

    def _files(self, run: Run) -> Iterator[str]:
        """Yield the flags that show Aider the likely files and the evaluator, if they fit."""
        room = _SHOWN_BYTES
        wanted = dict.fromkeys(run.files, "file") | {run.evaluator_file or "": "read"}
        for name, flag in wanted.items():
            path = run.worktree / name
            if path.is_file() and (path.stat().st_size <= room or name in run.files[:1]):
                room -= path.stat().st_size
                yield f"--{flag}={name}"

    def _write_settings(self, run: Run) -> None:
        run.write("task.md", run.prompt)
        # Models newer than Aider refuse its temperature, and Anthropic's would get short replies.
        request: dict[str, int | None] = {"temperature": None, "max_retries": 0}
        if self.provider == "anthropic":
            request["max_tokens"] = _LONGEST_REPLY
        settings = [{"name": "aider/extra_params", "extra_params": request}]
        run.write(".aider.model.settings.yml", json.dumps(settings))
        # With a fresh price list it downloads none, and falls back on the one that it ships.
        (run.folder / _PRICES).parent.mkdir(parents=True)
        (run.folder / _PRICES).write_text(json.dumps({"none": {}}))


def _reply(run: Run) -> str:
    """Return the first reply with edits, since later ones only repair them, or else the last."""
    log = read_untrusted(run.folder / "llm-history-file").decode(errors="replace")
    replies = [re.sub(r"(?m)^ASSISTANT ", "", reply) for reply in _REPLY.findall(log)] or [""]
    return next((reply for reply in replies if _EDIT in reply), replies[-1])
