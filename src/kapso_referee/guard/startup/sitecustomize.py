"""This file comes first on an evaluation's PYTHONPATH, so each Python starts the guard."""

import os

if "KAPSO_GUARD" in os.environ:
    from kapso_referee.guard import install

    install(os.path.dirname(__file__))
