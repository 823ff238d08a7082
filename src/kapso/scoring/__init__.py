"""This package turns a commit into a score, and decides whether to believe it.

One evaluation passes through five files:

    service.py      counts it against the budget, and journals it
    request.py      holds what is asked for, and what comes back
    backend.py      checks the commit out, then builds, tests, measures and inspects it
    evaluator.py    runs the evaluator (`bench.py` a benchmark, `callback.py` a function,
                    `judge.py` a model)
    measurement.py  reads the score from the output

`significance.py`, `audit.py` and `holdout.py` then judge a gain. `cluster/` is the backend for Ray.
"""
