"""This script runs in OpenHands' own Python: it reads a job as JSON and prints JSON events."""
# mypy: disable-error-code="import-not-found"

import json
import os
import sys
from argparse import ArgumentParser
from typing import Any
from uuid import UUID, uuid4

_DAY = 86_400
_LONGEST_RESULT = 20_000


def emit(kind: str, **details: object) -> None:
    """Print one event for the adapter to read."""
    print(json.dumps({"type": kind, **details}), flush=True)


class OpenHandsSession:
    """One OpenHands conversation, new or resumed."""

    def __init__(self, job: dict[str, Any], llm_settings: dict[str, Any]) -> None:
        from openhands.sdk import Conversation

        self._id = UUID(job["session"]) if job["session"] else uuid4()
        self._conversation = Conversation(
            make_agent(job, llm_settings),
            workspace=os.getcwd(),
            persistence_dir=job["folder"],
            conversation_id=self._id,
            callbacks=[self._report],
            visualizer=None,
        )
        self._reported = {name: _totals(metrics) for name, metrics in self._metrics().items()}

    def run(self, prompt: str) -> None:
        """Send the prompt, and report events until the agent finishes or fails."""
        from openhands.sdk.conversation.exceptions import ConversationRunError
        from openhands.sdk.conversation.response_utils import get_agent_final_response
        from openhands.sdk.mcp.tool import MCPToolExecutor

        conversation = self._conversation
        conversation.send_message(prompt)
        for tool in conversation.agent.tools_map.values():
            if isinstance(tool.executor, MCPToolExecutor):
                tool.executor.timeout = _DAY  # An evaluation can outlast the usual five minutes.
        try:
            conversation.run()
        except ConversationRunError as failure:
            error = failure.original_exception
            status = getattr(error.__cause__ or error, "status_code", None)
            emit("failed", message=str(error), status=status)
        else:
            emit("finished", text=get_agent_final_response(conversation.state.events))
        finally:
            self._report_usage()
            conversation.close()

    def _report(self, event: Any) -> None:
        from openhands.sdk.event import ActionEvent, LLMConvertibleEvent

        if isinstance(event, ActionEvent):
            given = event.action.model_dump(mode="json", exclude_none=True) if event.action else {}
            emit("action", tool=event.tool_name, arguments=given)
        elif isinstance(event, LLMConvertibleEvent):
            parts = event.to_llm_message().content
            text = "".join(getattr(part, "text", "") for part in parts)
            emit("message", source=event.source, text=text[:_LONGEST_RESULT])
        self._report_usage()

    def _report_usage(self) -> None:
        for name, metrics in self._metrics().items():
            before, now = self._reported.get(name, {}), _totals(metrics)
            call = {kind: total - before.get(kind, 0) for kind, total in now.items()}
            self._reported[name] = now
            if call.pop("calls"):
                emit("usage", session=str(self._id), call=call)

    def _metrics(self) -> Any:
        return self._conversation.conversation_stats.usage_to_metrics


def _totals(metrics: Any) -> dict[str, float]:
    tokens = metrics.accumulated_token_usage
    return {
        "calls": len(metrics.response_latencies),
        "sent": tokens.prompt_tokens,
        "received": tokens.completion_tokens,
        "read": tokens.cache_read_tokens,
        "written": tokens.cache_write_tokens,
        "cost": metrics.accumulated_cost,
    }


def make_agent(job: dict[str, Any], llm_settings: dict[str, Any]) -> Any:
    """Make the SDK's agent: with a terminal and an editor for a task, without tools otherwise."""
    from openhands.sdk import LLM, Agent, Tool
    from openhands.tools.file_editor import FileEditorTool
    from openhands.tools.preset.default import get_default_condenser
    from openhands.tools.terminal import TerminalTool

    # Kapso waits out failures itself, with the deadline stopped.
    llm = LLM(**{"usage_id": "agent", "num_retries": 0, **job["llm"], **llm_settings})
    if not job["works"]:
        return Agent(llm=llm, tools=[], include_default_tools=[])
    # A tmux server would be shared with the user and with other workers.
    terminal = Tool(name=TerminalTool.name, params={"terminal_type": "subprocess"})
    return Agent(
        llm=llm,
        tools=[terminal, Tool(name=FileEditorTool.name)],
        mcp_config={name: _server(**server) for name, server in job["servers"].items()},
        system_prompt_kwargs={"cli_mode": True},
        condenser=get_default_condenser(llm.model_copy(update={"usage_id": "condenser"})),
    )


def _server(url: str, token: str) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {token}"}
    return {"url": url, "transport": "http", "headers": headers, "sse_read_timeout": _DAY}


def main() -> None:
    """Run the job that is on standard input."""
    parser = ArgumentParser()
    parser.add_argument("--llm", type=json.loads, default={}, help="Fields of the SDK's LLM.")
    job = json.load(sys.stdin)
    OpenHandsSession(job, parser.parse_args().llm).run(job["prompt"])


if __name__ == "__main__":
    main()
