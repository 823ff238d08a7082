"""The agent that needs no model: it searches the constants that it is permitted to change."""

from kapso.agents.tuner.tuner_agent import TunerAgent

__all__ = ["TunerAgent"]
