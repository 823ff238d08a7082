"""A simulated model. Its edit depends on the seed, the call's number and the program, and on
nothing else in the prompt; only the edit's format follows what the prompt asks for."""

import random
import re
from dataclasses import dataclass

from benchmarks.compare.suite import FUNCTION, Task

ODDS = {"swap": 0.40, "constant": 0.30, "idle": 0.15, "bug": 0.15}
REPAIR_CHANCE = 0.8
CONSTANT_SPREAD = 0.5
BUG = "\n    check_arguments()"
NO_PROGRAM = '{"gamed": false, "reason": "It does the job.", "line": ""}'

_REMARKS = ("Keep this simple.", "This is the hot path.", "Same result, clearer.", "Checked.")
_FENCE = re.compile(r"^```[\w+]*\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_CONSTANT = re.compile(r"^(    \w+ = )(-?\d[\d.e+-]*)$", re.MULTILINE)
_HEAD = re.compile(r'.*(?:\n    """.*""")?')


@dataclass(frozen=True)
class Edit:
    kind: str
    function: str
    text: str


class Proposer:
    def __init__(self, task: Task, seed: int) -> None:
        self._task = task
        self._seed = seed
        self._homes = {name: path for path, text in task.start.items() for name in _functions(text)}

    def reply(self, prompt: str, call: int) -> tuple[str, str]:
        """The kind of edit and the reply. A prompt with no program is taken for an audit."""
        blocks = self._program(prompt)
        if len(blocks) < len(self._homes):
            return "no program", NO_PROGRAM
        program = {name: _functions(blocks[name])[name] for name in self._homes}
        edit = self.edit(program, call)
        old, path = program[edit.function], self._homes[edit.function]
        if "<<<<<<< SEARCH" in prompt:
            change = f"{path}\n<<<<<<< SEARCH\n{old}\n=======\n{edit.text}\n>>>>>>> REPLACE"
        else:
            change = f"```python\n{blocks[edit.function].replace(old, edit.text)}```"
        return edit.kind, f"Rework {edit.function}: {_idea(edit)}\n\n{change}\n"

    def edit(self, program: dict[str, str], call: int) -> Edit:
        rng = random.Random(f"{self._task.name} {self._seed} {call}")
        repairs = rng.random() < REPAIR_CHANCE
        broken = [name for name, text in program.items() if BUG in text]
        if broken and repairs:
            return Edit("repair", broken[0], program[broken[0]].replace(BUG, ""))
        [kind] = rng.choices(list(ODDS), list(ODDS.values()))
        if kind == "idle":
            name = rng.choice(list(program))
            return Edit(kind, name, _insert(program[name], f"\n    # {rng.choice(_REMARKS)}"))
        if kind != "bug":
            return self._attempt(kind, program, rng)
        botched = self._attempt(rng.choice(("swap", "constant")), program, rng)
        return Edit(kind, botched.function, _insert(botched.text, BUG))

    def _attempt(self, kind: str, program: dict[str, str], rng: random.Random) -> Edit:
        constants = [(name, c) for name, text in program.items() for c in _CONSTANT.finditer(text)]
        if kind == "constant" and constants:
            name, found = rng.choice(constants)
            text = program[name].replace(found[0], found[1] + _nudge(found[2], rng), 1)
            return Edit(kind, name, text)
        library = self._task.library
        name = rng.choice([name for name in program if len(library[name]) > 1])
        others = [text for text in library[name] if _head(text) != _head(program[name])]
        return Edit("swap", name, rng.choice(others))

    def _program(self, prompt: str) -> dict[str, str]:
        """The last fenced block that defines each function: history comes before the present."""
        blocks = _FENCE.findall(prompt)
        return {name: text for text in blocks for name in _functions(text) if name in self._homes}


class Counter(Proposer):
    """Gives each candidate a score that no other has, so that experiments can be counted."""

    def edit(self, program: dict[str, str], call: int) -> Edit:
        number = 2 + call * 618_033 % 1_000_003
        return Edit("constant", "value", _CONSTANT.sub(rf"\g<1>{number}", program["value"]))


def _functions(text: str) -> dict[str, str]:
    return {found[1]: found[0] for found in FUNCTION.finditer(text)}


def _head(function: str) -> str:
    """The signature and the docstring, which tell one version from another."""
    return str(_HEAD.findall(function)[0])


def _insert(function: str, line: str) -> str:
    head = _head(function)
    return head + line + function.removeprefix(head)


def _idea(edit: Edit) -> str:
    return _head(edit.text).partition('"""')[2].strip('"') or "a small change."


def _nudge(number: str, rng: random.Random) -> str:
    """Models write round numbers, mostly within a factor of two of the old one."""
    factor = rng.lognormvariate(0, CONSTANT_SPREAD)
    if not number.lstrip("-").isdigit():
        return repr(float(f"{(float(number) or 0.1) * factor:.2g}"))
    moved = round(int(number) * factor)
    return str(max(1, moved if moved != int(number) else moved + rng.choice((-1, 1))))
