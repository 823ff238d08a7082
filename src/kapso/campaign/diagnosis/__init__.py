"""This package finds out why a baseline has no score. Start at `failure.py`."""
