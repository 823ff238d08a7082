"""This package holds Kapso's own agent, which works with any model."""
