"""First on the PYTHONPATH of an evaluation, so each of its Python processes starts guarded."""

import os

if "KAPSO_GUARD" in os.environ:
    from kapso_referee.guard import install

    install(os.path.dirname(__file__))
