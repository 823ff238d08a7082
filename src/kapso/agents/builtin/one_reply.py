"""One model call: the reply holds whole files or SEARCH/REPLACE edits."""

import ast

from kapso.agents.base import Report, Task
from kapso.agents.builtin.placement import apply
from kapso.agents.builtin.reply import Block, UnusableReply, parse
from kapso.agents.builtin.transcript import transcribe
from kapso.brief.brief import Page
from kapso.errors import AgentFailed
from kapso.models.client import ModelClient, Reply
from kapso.text import macros, one_line

_SPARE_TOKENS = 500


async def edit_in_one_reply(model: ModelClient, task: Task, page: Page, *, plain: bool) -> Report:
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


def _use(reply: Reply, task: Task, page: Page) -> Report:
    transcribe(task, "reply", text=reply.text)
    if reply.cut_off:
        raise UnusableReply("The reply was cut off. Keep it shorter.")
    answer = parse(reply.text)
    if not answer.parts and not answer.prose:
        raise UnusableReply("The reply was empty, or held only reasoning.")
    text = reply.text
    if not answer.parts and _is_bare_python(text):
        answer.prose, answer.parts, text = [], [Block(text.strip() + "\n", "python")], ""
    changed = apply(answer, task.brief, page.shown)
    return Report(answer.summary() or f"Changed {', '.join(changed[:3]) or 'nothing'}", text=text)


def _is_bare_python(text: str) -> bool:
    try:
        module = ast.parse(text.strip())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return any(isinstance(node, ast.FunctionDef | ast.ClassDef) for node in module.body)
