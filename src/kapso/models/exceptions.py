"""Failures that the client or an agent can work around."""

from kapso.errors import AgentCrashed, AgentFailed


class ToolsUnsupported(AgentFailed):
    """The server refuses tools. The client's `calls_tools` is now False."""


class PromptTooLong(AgentFailed):
    """The server refuses the prompt's size. The client's `context_tokens` is now lower."""

    def __init__(self, message: str, limit: int | None = None) -> None:
        super().__init__(message)
        self.limit = limit


class RuntimeGone(AgentCrashed):
    """The embedded runtime stopped answering. The next call starts it again."""
