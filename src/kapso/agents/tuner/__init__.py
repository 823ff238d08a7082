"""The agent that needs no model: it finds the constants in the code and searches them."""

from kapso.agents.tuner.agent import TunerAgent

__all__ = ["TunerAgent"]
