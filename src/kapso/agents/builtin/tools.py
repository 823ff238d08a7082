"""A conversation with tools, started afresh from notes whenever it would fill the context."""

from dataclasses import replace
from functools import wraps

from kapso.agents.base import Report, Task
from kapso.agents.builtin.placement import apply
from kapso.agents.builtin.reply import UnusableReply, parse
from kapso.agents.builtin.toolbox import Toolbox
from kapso.agents.builtin.transcript import transcribe
from kapso.brief.brief import GENEROUS
from kapso.errors import AgentFailed, OutOfBudget
from kapso.models.client import ModelClient, PromptTooLong, Tool
from kapso.models.signature import as_tools
from kapso.text import clip, macros, one_line

_CODE_IN_BRIEF = 16_000
_OUTPUT = 16_000
_UNUSABLE = "(Your reply was cut off or empty, and was dropped. Take smaller steps.)"
_CALL_OVERHEAD = 200
"""Characters that the wire format adds around a call and its result."""


class _ContextFull(Exception):
    """Raised from a tool, which ends the conversation before its next request."""


async def edit_with_tools(model: ModelClient, task: Task, capacity: int, max_turns: int) -> Report:
    """`capacity` is the model's context, in characters."""
    return await _Conversation(model, task, capacity, max_turns).hold()


class _Conversation:
    def __init__(self, model: ModelClient, task: Task, capacity: int, max_turns: int) -> None:
        self._model = model
        self._task = task
        self._capacity = capacity
        self._max_turns = max_turns
        self._output_limit = max(500, min(_OUTPUT, capacity // 8))
        self._steps: list[str] = []
        self._last_output = ""
        self._may_have_changed = False
        self._asked_user = False
        self._size = 0
        box = Toolbox(task, self._output_limit)
        own = as_tools(box.read, box.edit, box.write, box.run)
        given = [tool for tool in task.tools if tool.name != "evaluate" or task.evaluations != 0]
        self._tools = [self._watched(tool) for tool in (*own, *given)]

    async def hold(self) -> Report:
        """Work that is already in the worktree is worth scoring, whatever ends the conversation."""
        try:
            while (turns := self._max_turns - len(self._steps)) > 0:
                if report := await self._converse(turns):
                    return report
        except (OutOfBudget, AgentFailed):
            if not (self._may_have_changed or self._asked_user):
                raise
        return self._report("")

    async def _converse(self, turns: int) -> Report | None:
        task, steps_before = self._task, len(self._steps)
        page = task.brief.page(min(GENEROUS, self._capacity // 3), code_limit=_CODE_IN_BRIEF)
        notes = clip("\n".join(self._steps), self._output_limit // 2)
        say = macros("kapso.agents.builtin", "prompts.md.j2")
        prompt = f"{page.text}\n\n{say.tools(turns, notes, self._last_output).strip()}"
        self._size = len(prompt)
        task.announce("thinking")
        try:
            reply = await self._model.converse(
                prompt, self._tools, meter=task.meter, max_turns=turns, seed=task.seed
            )
        except _ContextFull:
            return self._report("") if self._asked_user else None
        except PromptTooLong:
            if len(self._steps) == steps_before:
                raise
            self._capacity = self._size
            return None
        transcribe(task, "reply", text=reply.text)
        if self._asked_user:
            return self._report(reply.text)
        out_of_turns = len(self._steps) >= self._max_turns
        idle = not reply.text.strip() and not self._may_have_changed
        if (reply.cut_off or idle) and not out_of_turns:
            if _UNUSABLE in self._steps:
                raise AgentFailed("The model's reply was cut off or empty twice.")
            self._steps.append(_UNUSABLE)
            return None
        # Some models are offered tools and answer with the code all the same.
        if not self._may_have_changed and (answer := parse(reply.text)).parts:
            apply(answer, task.brief, page.shown)
        return self._report(reply.text)

    def _report(self, last_words: str) -> Report:
        prose = last_words.partition("```")[0]
        saved = [step for step in self._steps if step.startswith(("edit ", "write "))]
        fallback = saved[-1].partition(" -> ")[2] if saved else "Worked without a summary"
        try:
            return Report(parse(prose).summary() or fallback, text=last_words)
        except UnusableReply:
            return Report(fallback, text=last_words)

    def _watched(self, tool: Tool) -> Tool:
        @wraps(tool.function)
        async def call(**arguments: object) -> str:
            return await self._call(tool, arguments)

        return replace(tool, function=call)

    async def _call(self, tool: Tool, arguments: dict[str, object]) -> str:
        redact, name = self._task.brief.redact, tool.name
        subject = str(arguments.get("path") or arguments.get("command") or "")
        step = one_line(redact(f"{name} {subject}"), 80)
        self._task.announce(step)
        try:
            output = await tool.function(**arguments) or "(empty)"
            self._asked_user |= name == "request_from_user" and output.startswith("Request")
            self._may_have_changed |= name in ("edit", "write", "run")
        except UnusableReply as refusal:
            output = f"Refused: {refusal}"
        output = clip(redact(output), self._output_limit)
        transcribe(self._task, "tool", name=name, arguments=arguments, output=output)
        self._last_output = output
        first_line = output.partition("\n")[0]
        self._steps.append(f"{step} -> {one_line(first_line, 100)}")
        self._size += len(str(arguments)) + len(output) + _CALL_OVERHEAD
        if self._size > self._capacity * 3 // 4:
            raise _ContextFull
        return output
