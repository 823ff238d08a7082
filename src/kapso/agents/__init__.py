"""This package holds the agents, which change the code. `base.py` defines their interface."""
