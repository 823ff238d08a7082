"""The builtin agent has a model change the code, in one reply or in a conversation with tools."""

import ast
import json
from dataclasses import replace
from functools import wraps

from kapso.agents.base import AgentSetup, Report, Task
from kapso.agents.builtin.placement import apply_reply
from kapso.agents.builtin.reply import CodeBlock, UnusableReply, parse
from kapso.agents.builtin.worktree_tools import WorktreeTools
from kapso.brief.brief import DEFAULT_LIMIT, RenderedBrief
from kapso.errors import AgentFailed, AgentUnavailable, InputError, OutOfBudget
from kapso.models.client import ModelClient, Reply
from kapso.models.exceptions import PromptTooLong, ToolsUnsupported
from kapso.models.tool import Tool, as_tools
from kapso.text import clip, macros, one_line

_CHARACTERS_PER_TOKEN = 3
_SMALL_CONTEXT_TOKENS = 4096
_SMALL_BRIEF = 8_000
_SPARE_TOKENS = 500
_CODE_IN_BRIEF = 16_000
_LONGEST_OUTPUT = 16_000
_UNUSABLE = "(Your reply was cut off or empty, and was dropped. Take smaller steps.)"
_CALL_OVERHEAD = 200
"""Characters that the wire format adds around a call and its result."""
_TRIES = 4


class BuiltinAgent:
    """An agent for any model. It asks for one reply if all the code fits in the brief.

    Otherwise it lets the model read and edit files with tools, if the model can call them.
    """

    def __init__(self, setup: AgentSetup) -> None:
        if setup.model is None:
            raise InputError("The builtin agent needs a model. Name one with --model.")
        self._model = setup.model
        self._settings = setup.settings.builtin

    async def run(self, task: Task) -> Report:
        """Change the code. Try again if the model refuses the prompt's size or the tools.

        A refused request teaches the client what the model can take, and the next try uses that.
        """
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
        """Choose between one reply and tools, and use 1/`shrink` of the model's context."""
        model, style = self._model, self._settings.style
        plain = model.embedded or model.context_tokens <= _SMALL_CONTEXT_TOKENS
        capacity = model.context_tokens * _CHARACTERS_PER_TOKEN
        # Half is left for the reply, which may hold every file again.
        limit = min(capacity // 2, _SMALL_BRIEF if plain else DEFAULT_LIMIT) // shrink
        if style != "tools":
            rendered = task.brief.fit(limit, plain=plain)
            if style == "one_reply" or rendered.complete or plain or not model.calls_tools:
                return await _edit_in_one_reply(model, task, rendered, plain=plain)
        return await _Conversation(model, task, capacity // shrink, self._settings.max_turns).run()


async def _edit_in_one_reply(
    model: ModelClient, task: Task, rendered: RenderedBrief, *, plain: bool
) -> Report:
    """Ask for whole files or SEARCH/REPLACE edits, and once more if the reply is unusable."""
    template = macros("kapso.agents.builtin", "prompts.md.j2")
    brief = task.brief
    in_part = brief.target == brief.main_file and brief.target not in rendered.shown
    request = (
        template.plain_reply(brief) if plain and not in_part else template.one_reply(brief.target)
    )
    prompt = f"{rendered.text}\n\n{request.strip()}"
    # A small model may never stop, and it writes slowly.
    max_tokens = len(rendered.text) // 3 + _SPARE_TOKENS if model.embedded else None

    task.announce("thinking")
    reply = await model.ask(prompt, meter=task.meter, seed=task.seed, max_tokens=max_tokens)
    try:
        return _apply(reply, task, rendered)
    except UnusableReply as error:
        again = template.again(brief.redact(str(error))).strip()
    worth_showing = not plain and not reply.cut_off and 0 < len(reply.text.strip()) < len(prompt)
    turns = [prompt, reply.text, again] if worth_showing else [f"{prompt}\n\n{again}"]

    task.announce("asking again")
    _transcribe(task, "correction", text=again)
    reply = await model.ask(turns, meter=task.meter, seed=task.seed + 1, max_tokens=max_tokens)
    try:
        return _apply(reply, task, rendered)
    except UnusableReply as error:
        reason = one_line(brief.redact(str(error)), 500)
        raise AgentFailed(f"The model's reply was unusable twice. {reason}") from None


def _apply(reply: Reply, task: Task, rendered: RenderedBrief) -> Report:
    """Write the reply's changes to the worktree. Raises `UnusableReply`."""
    _transcribe(task, "reply", text=reply.text)
    if reply.cut_off:
        raise UnusableReply("The reply was cut off. Keep it shorter.")
    parsed = parse(reply.text)
    if not parsed.parts and not parsed.prose:
        raise UnusableReply("The reply was empty, or held only reasoning.")
    text = reply.text
    if not parsed.parts and _is_bare_python(text):
        parsed.prose, parsed.parts, text = [], [CodeBlock(text.strip() + "\n", "python")], ""
    changed = apply_reply(parsed, task.brief, rendered.shown)
    return Report(parsed.summary() or f"Changed {', '.join(changed[:3]) or 'nothing'}", text=text)


def _is_bare_python(text: str) -> bool:
    """Return whether the whole reply is Python code that lacks only its fence."""
    try:
        module = ast.parse(text.strip())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return any(isinstance(node, ast.FunctionDef | ast.ClassDef) for node in module.body)


class _ContextFull(Exception):
    """A tool raises this to end the conversation before its next request."""


class _Conversation:
    """A conversation with tools, which restarts from notes whenever it would fill the context.

    `capacity` is the size of that context, in characters.
    """

    def __init__(self, model: ModelClient, task: Task, capacity: int, max_turns: int) -> None:
        self._model = model
        self._task = task
        self._capacity = capacity
        self._max_turns = max_turns
        self._output_limit = max(500, min(_LONGEST_OUTPUT, capacity // 8))
        self._steps: list[str] = []
        self._last_output = ""
        self._may_have_changed = False
        self._asked_user = False
        self._size = 0
        files = WorktreeTools(task, self._output_limit)
        own = as_tools(files.read, files.edit, files.write, files.run)
        given = [tool for tool in task.tools if tool.name != "evaluate" or task.evaluations != 0]
        self._tools = [self._recorded(tool) for tool in (*own, *given)]

    async def run(self) -> Report:
        """Converse until the model is done or its turns are used up.

        Work that is already in the worktree is worth scoring, whatever ends the conversation.
        """
        try:
            while (turns := self._max_turns - len(self._steps)) > 0:
                if report := await self._converse(turns):
                    return report
        except (OutOfBudget, AgentFailed):
            if not (self._may_have_changed or self._asked_user):
                raise
        return self._report("")

    async def _converse(self, turns: int) -> Report | None:
        """Hold one conversation. Return None if another should start from the notes."""
        task, steps_before = self._task, len(self._steps)
        limit = min(DEFAULT_LIMIT, self._capacity // 3)
        rendered = task.brief.fit(limit, code_limit=_CODE_IN_BRIEF)
        notes = clip("\n".join(self._steps), self._output_limit // 2)
        template = macros("kapso.agents.builtin", "prompts.md.j2")
        prompt = f"{rendered.text}\n\n{template.tools(turns, notes, self._last_output).strip()}"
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
        _transcribe(task, "reply", text=reply.text)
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
        if not self._may_have_changed and (parsed := parse(reply.text)).parts:
            apply_reply(parsed, task.brief, rendered.shown)
        return self._report(reply.text)

    def _report(self, last_message: str) -> Report:
        prose = last_message.partition("```")[0]
        saved = [step for step in self._steps if step.startswith(("edit ", "write "))]
        fallback = saved[-1].partition(" -> ")[2] if saved else "Worked without a summary"
        try:
            return Report(parse(prose).summary() or fallback, text=last_message)
        except UnusableReply:
            return Report(fallback, text=last_message)

    def _recorded(self, tool: Tool) -> Tool:
        """Wrap a tool so that its calls go through `_call`."""

        @wraps(tool.function)
        async def call(**arguments: object) -> str:
            return await self._call(tool, arguments)

        return replace(tool, function=call)

    async def _call(self, tool: Tool, arguments: dict[str, object]) -> str:
        """Run a tool, note the step, and return its output redacted and cut to size."""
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
        _transcribe(self._task, "tool", name=name, arguments=arguments, output=output)
        self._last_output = output
        first_line = output.partition("\n")[0]
        self._steps.append(f"{step} -> {one_line(first_line, 100)}")
        self._size += len(str(arguments)) + len(output) + _CALL_OVERHEAD
        if self._size > self._capacity * 3 // 4:
            raise _ContextFull
        return output


def _transcribe(task: Task, kind: str, **texts: object) -> None:
    """Write a turn to the transcript as a line of JSON.

    The brief is never written there, since it may hold a secret that the user gave.
    """
    # Redacted first, since JSON's escapes would disguise a secret.
    task.transcribe(json.dumps(_redacted(task, {"type": kind, **texts})))


def _redacted(task: Task, value: object) -> object:
    if isinstance(value, dict):
        return {name: _redacted(task, each) for name, each in value.items()}
    if isinstance(value, list):
        return [_redacted(task, each) for each in value]
    return task.brief.redact(value) if isinstance(value, str) else value
