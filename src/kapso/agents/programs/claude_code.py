"""Claude Code, headless."""

import json
import os
from typing import Any

from kapso.agents.programs.run import SERVER, TOKEN_VARIABLE, Command, Failure, Run, json_event
from kapso.agents.programs.runner import ProgramAgent
from kapso.runtime.usage import Usage

_TOOLS = "Bash,Read,Edit,Write"
_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")


class ClaudeCodeAgent(ProgramAgent):
    name, title, executable = "claude_code", "Claude Code", "claude"
    install = "npm install -g @anthropic-ai/claude-code"
    sign_in_help = "Run `claude auth login`, or set ANTHROPIC_API_KEY to a valid key."
    provider, keys = "anthropic", ("ANTHROPIC_", "CLAUDE_CODE_OAUTH_TOKEN")

    @classmethod
    def signed_in(cls) -> str | None:
        return next((f"with {name}" for name in _VARIABLES if os.getenv(name)), None)

    def priced(self) -> bool:
        return True

    def command(self, run: Run) -> Command:
        tools = "" if run.task_id is None else _TOOLS
        arguments = ["--print", "--output-format", "stream-json", "--verbose"]
        arguments += ["--tools", tools, "--allowedTools", f"{_TOOLS},mcp__{SERVER}"]
        arguments += ["--setting-sources", "", "--strict-mcp-config"]
        arguments += ["--permission-mode", "acceptEdits"]
        if run.tools:
            headers = {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"}
            server = {"type": "http", "url": run.tools.url, "headers": headers}
            arguments += ["--mcp-config", json.dumps({"mcpServers": {SERVER: server}})]
        arguments += ["--model", self.model] if self.model else []
        arguments += ["--resume", run.session] if run.session else []
        env = {
            "CLAUDE_CONFIG_DIR": str(run.folder),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "DISABLE_AUTOUPDATER": "1",
        }
        return Command(arguments, run.prompt, env)

    def read(self, line: str, run: Run) -> None:
        match json_event(line):
            case {"type": "assistant", "message": {"content": list(blocks)}, "session_id": session}:
                run.session = session
                for block in blocks:
                    if block["type"] == "tool_use":
                        run.doing(block["name"], next(iter(block["input"].values()), ""))
            case {"type": "result"} as result:
                self._end(result, run)

    def _end(self, result: dict[str, Any], run: Run) -> None:
        tokens = result["usage"]
        run.spend_up_to(
            Usage(
                model_calls=result["num_turns"],
                input_tokens=tokens["input_tokens"],
                output_tokens=tokens["output_tokens"],
                cost_usd=result["total_cost_usd"],
            )
        )
        if result["is_error"]:
            run.failure = Failure(result.get("result", ""), result.get("api_error_status"))
        else:
            run.text, run.finished = result["result"], True
