"""These exceptions are the failures of a model call that the client or an agent can work around."""

from kapso.errors import AgentCrashed, AgentFailed


class ToolsUnsupported(AgentFailed):
    """The server refuses tools. The client has set its `calls_tools` to False."""


class PromptTooLong(AgentFailed):
    """The server refuses the prompt's size. The client has lowered its `context_tokens`."""

    def __init__(self, message: str, limit: int | None = None) -> None:
        super().__init__(message)
        self.limit = limit


class RuntimeGone(AgentCrashed):
    """The embedded runtime stopped answering. The next call starts it again."""
