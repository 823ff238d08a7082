"""Chooses between one reply and tools, and sizes the brief to the model."""

from kapso.agents.base import AgentSetup, Report, Task
from kapso.agents.builtin.one_reply import edit_in_one_reply
from kapso.agents.builtin.tools import edit_with_tools
from kapso.brief.brief import GENEROUS
from kapso.errors import AgentUnavailable, InputError
from kapso.models.client import PromptTooLong, ToolsUnsupported

_CHARACTERS_PER_TOKEN = 3
_SMALL_CONTEXT_TOKENS = 4096
_SMALL_BRIEF = 8_000
_TRIES = 4


class BuiltinAgent:
    def __init__(self, setup: AgentSetup) -> None:
        if setup.model is None:
            raise InputError("The builtin agent needs a model. Name one with --model.")
        self._model = setup.model
        self._settings = setup.settings.builtin

    async def run(self, task: Task) -> Report:
        """A refused request teaches the client what the model can take, so try again with that."""
        for retry in range(_TRIES - 1):
            try:
                return await self._edit(task, shrink=2**retry)
            except PromptTooLong:
                continue
            except ToolsUnsupported:
                if self._settings.style == "tools":
                    raise AgentUnavailable(
                        f"{self._model.name} cannot call tools. Choose another model, "
                        "or set agents.builtin.style to auto."
                    ) from None
        return await self._edit(task, shrink=2**_TRIES)

    async def _edit(self, task: Task, shrink: int) -> Report:
        model, style = self._model, self._settings.style
        plain = model.embedded or model.context_tokens <= _SMALL_CONTEXT_TOKENS
        capacity = model.context_tokens * _CHARACTERS_PER_TOKEN
        # Half is left for the reply, which may hold every file again.
        limit = min(capacity // 2, _SMALL_BRIEF if plain else GENEROUS) // shrink
        if style != "tools":
            page = task.brief.page(limit, plain=plain)
            if style == "one_reply" or page.complete or plain or not model.calls_tools:
                return await edit_in_one_reply(model, task, page, plain=plain)
        return await edit_with_tools(model, task, capacity // shrink, self._settings.max_turns)
