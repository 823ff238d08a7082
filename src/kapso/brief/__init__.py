"""This package builds the brief: what an agent is told for one experiment. Start at `brief.py`."""
