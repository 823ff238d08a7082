"""Chooses between one reply and tools, and sizes the brief to the model."""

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
        limit = min(capacity // 2, _SMALL_BRIEF if plain else DEFAULT_LIMIT) // shrink
        if style != "tools":
            page = task.brief.fit(limit, plain=plain)
            if style == "one_reply" or page.complete or plain or not model.calls_tools:
                return await edit_in_one_reply(model, task, page, plain=plain)
        return await edit_with_tools(model, task, capacity // shrink, self._settings.max_turns)


_SPARE_TOKENS = 500


async def edit_in_one_reply(
    model: ModelClient, task: Task, page: RenderedBrief, *, plain: bool
) -> Report:
    """An unusable reply is asked for once more, with what was wrong."""
    say = macros("kapso.agents.builtin", "prompts.md.j2")
    brief = task.brief
    in_part = brief.target == brief.main_file and brief.target not in page.shown
    request = say.plain_reply(brief) if plain and not in_part else say.one_reply(brief.target)
    prompt = f"{page.text}\n\n{request.strip()}"
    # A small model may never stop, and it writes slowly.
    max_tokens = len(page.text) // 3 + _SPARE_TOKENS if model.embedded else None

    task.announce("thinking")
    reply = await model.ask(prompt, meter=task.meter, seed=task.seed, max_tokens=max_tokens)
    try:
        return _use(reply, task, page)
    except UnusableReply as error:
        again = say.again(brief.redact(str(error))).strip()
    worth_showing = not plain and not reply.cut_off and 0 < len(reply.text.strip()) < len(prompt)
    turns = [prompt, reply.text, again] if worth_showing else [f"{prompt}\n\n{again}"]

    task.announce("asking again")
    transcribe(task, "correction", text=again)
    reply = await model.ask(turns, meter=task.meter, seed=task.seed + 1, max_tokens=max_tokens)
    try:
        return _use(reply, task, page)
    except UnusableReply as error:
        reason = one_line(brief.redact(str(error)), 500)
        raise AgentFailed(f"The model's reply was unusable twice. {reason}") from None


def _use(reply: Reply, task: Task, page: RenderedBrief) -> Report:
    transcribe(task, "reply", text=reply.text)
    if reply.cut_off:
        raise UnusableReply("The reply was cut off. Keep it shorter.")
    answer = parse(reply.text)
    if not answer.parts and not answer.prose:
        raise UnusableReply("The reply was empty, or held only reasoning.")
    text = reply.text
    if not answer.parts and _is_bare_python(text):
        answer.prose, answer.parts, text = [], [CodeBlock(text.strip() + "\n", "python")], ""
    changed = apply_reply(answer, task.brief, page.shown)
    return Report(answer.summary() or f"Changed {', '.join(changed[:3]) or 'nothing'}", text=text)


def _is_bare_python(text: str) -> bool:
    try:
        module = ast.parse(text.strip())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return any(isinstance(node, ast.FunctionDef | ast.ClassDef) for node in module.body)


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
        box = WorktreeTools(task, self._output_limit)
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
        page = task.brief.fit(min(DEFAULT_LIMIT, self._capacity // 3), code_limit=_CODE_IN_BRIEF)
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
            apply_reply(answer, task.brief, page.shown)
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


def transcribe(task: Task, kind: str, **texts: object) -> None:
    # Redacted first, since JSON's escapes would disguise a secret.
    safe = {name: _redacted(task, text) for name, text in texts.items()}
    task.transcribe(json.dumps({"type": kind, **safe}))


def _redacted(task: Task, value: object) -> object:
    if isinstance(value, dict):
        return {name: _redacted(task, each) for name, each in value.items()}
    if isinstance(value, list):
        return [_redacted(task, each) for each in value]
    return task.brief.redact(value) if isinstance(value, str) else value
