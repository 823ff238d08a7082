"""This package takes a campaign from its arguments to a measured baseline.

Start at `opening.py`.
"""
