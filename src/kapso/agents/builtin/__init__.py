"""Kapso's own agent, for any model."""

from kapso.agents.builtin.agent import BuiltinAgent

__all__ = ["BuiltinAgent"]
