"""This package turns a solution into running software, or into a project that needs no Kapso.

`deploying.py` has the steps in order. It reads the `Solution`, chooses a target, finds or writes an
entry point (`adapter.py`), and describes the folder to deploy as a `ProjectSpec`. `Software` writes
that folder, and hands it to one of the `strategies`. On every target, the code in `serving` is what
loads and calls the solution.
"""
