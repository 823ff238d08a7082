"""This package holds Kapso's own agent, which works with any model."""

from kapso.agents.builtin.builtin_agent import BuiltinAgent

__all__ = ["BuiltinAgent"]
