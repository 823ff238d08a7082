"""Kapso's own agent, for any model."""

from kapso.agents.builtin.builtin_agent import BuiltinAgent

__all__ = ["BuiltinAgent"]
