"""This package runs outside coding programs as agents: `runner.py`, and an adapter for each."""
