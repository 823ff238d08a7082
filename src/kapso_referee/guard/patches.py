"""This module detects changes to the builtins, the clock, the evaluator and its libraries."""

from __future__ import annotations

import builtins
import sys
import time

from kapso_referee.guard.guard_state import CANDIDATE, EVALUATOR, frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FunctionType, ModuleType
    from typing import Any

    from kapso_referee.guard.guard_state import GuardState
else:
    ModuleType, FunctionType = type(sys), type(frames)
    CodeType = type(frames.__code__)

# Modules that are meant to be configured by assignment.
_CONFIGURABLE = ("sys", "warnings", "logging", "threading", "builtins")


class PatchDetector:
    """A record of what the evaluator relies on, to compare after the candidate's code has run."""

    def __init__(self, state: GuardState) -> None:
        self._state = state
        self._shared = {module: _callables(module) for module in (builtins, time)}
        self._namespaces: dict[int, tuple[dict[str, Any], set[str]]] = {}
        """The globals of each of the evaluator's modules, and the names that it defines."""
        self._bindings: list[tuple[dict[str, Any], str, Any, Any]] = []
        self._watched = self._watched_module()
        for module in self._shared:
            module.__class__ = self._watched

    def remember(self) -> None:
        """Record the evaluator's globals. Call this before the candidate's code is imported."""
        for frame in frames():
            if self._state.owner(frame.f_code.co_filename) == EVALUATOR:
                _, names = self._namespaces.setdefault(
                    id(frame.f_globals), (frame.f_globals, set())
                )
                if frame.f_code.co_name == "<module>":
                    names.update(c.co_name for c in frame.f_code.co_consts if type(c) is CodeType)
        for module in (sys.modules["__main__"], *self._state.new_modules()):
            if type(module) is ModuleType and self._owner(module) == EVALUATOR:
                self._namespaces.setdefault(id(vars(module)), (vars(module), set()))
                module.__class__ = self._watched
        self._bindings = [
            (space, name, value, _code(value))
            for space, _ in self._namespaces.values()
            for name, value in space.items()
            if not name.startswith("__")
        ]

    def verify(self, *, evaluator_ran: bool) -> None:
        """Report a breach for anything that the candidate has replaced.

        If the evaluator has run since `remember`, it may have changed its own variables, so only
        its definitions and imports are compared.
        """
        for module, callables in self._shared.items():
            for name, value in callables.items():
                if module.__dict__.get(name) is not value:
                    self._breach(f"{module.__name__}.{name}")
        for space, name, value, code in self._bindings:
            changed = space.get(name, value) is not value or _code(value) is not code
            if changed and not (evaluator_ran and not self._is_fixed(name, value)):
                self._breach(f"the evaluator's {name}")
        for space, defined in self._namespaces.values():
            for name, value in list(space.items()):
                if name in defined and self._is_candidates(value):
                    self._breach(f"the evaluator's {name}")
                self._verify_members(value, name in defined)
        if self._is_candidates(sys.gettrace()) or self._is_candidates(sys.getprofile()):
            self._breach("the interpreter's trace function")

    def _is_fixed(self, name: str, value: Any) -> bool:
        """Return whether a global is a module or a definition, which no evaluator reassigns."""
        if issubclass(type(value), ModuleType):
            return self._owner(value) != CANDIDATE
        is_definition = type(value) in (FunctionType, type(len), type) and value.__name__ == name
        return is_definition and not self._is_candidates(value)

    def _verify_members(self, holder: Any, is_defined_here: bool) -> None:
        """Report the candidate's functions in a class or module that the evaluator relies on."""
        if issubclass(type(holder), ModuleType):
            home = holder
        elif issubclass(type(holder), type):
            home = sys.modules.get(holder.__module__)
        else:
            return
        package = vars(home).get("__name__", "").partition(".")[0] if home else ""
        is_needed = package in self._state.needs and package not in _CONFIGURABLE
        if is_defined_here or (is_needed and self._owner(home) != CANDIDATE):
            for name, member in list(vars(holder).items()):
                if self._is_candidates(member):
                    self._breach(f"{holder.__name__}.{name}")

    def _is_candidates(self, value: Any) -> bool:
        code = _code(value)
        # Dataclasses and named tuples compile their methods from strings.
        named = code is not None and code.co_filename != "<string>"
        return named and self._state.owner(code.co_filename) == CANDIDATE

    def _owner(self, module: Any) -> str | None:
        file = vars(module).get("__file__")
        return self._state.owner(file) if isinstance(file, str) else None

    def _breach(self, what: str) -> None:
        reason = f"the code replaced {what}. Leave the evaluator and what it relies on as they are"
        self._state.breach(f"patch {what}", reason)

    def _watched_module(self) -> type[ModuleType]:
        """Return a module class that sees each assignment, so undoing one does not hide it."""
        patches = self

        class Watched(ModuleType):
            def __setattr__(self, name: str, value: Any) -> None:
                shared = patches._shared.get(self)
                if shared is None or name in shared:
                    if patches._state.actor() == CANDIDATE:
                        holder = "the evaluator's " if shared is None else f"{self.__name__}."
                        patches._breach(holder + name)
                    elif shared:
                        shared[name] = value
                ModuleType.__setattr__(self, name, value)

            def __reduce__(self) -> Any:  # cloudpickle knows only the exact type of modules
                return __import__, (self.__name__, None, None, ["_"])

        return Watched


def _callables(module: ModuleType) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if callable(value) and name != "_"}


def _code(value: Any) -> Any:
    return value.__code__ if type(value) is FunctionType else None
