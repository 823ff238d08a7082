"""This package runs a campaign: a series of experiments toward one goal.

    lifecycle.py   opens a campaign (`setup/`), lets it search, and closes it (`closing.py`)
    pool.py        drives the search with local workers; `commands/external.py` is the other driver
    core.py        hands out experiments, takes back their work, and decides when to stop
    planner.py     asks the search strategy what to try next
    tasks.py       builds what an agent gets: its brief, tools and limits
    submission.py  commits an agent's work, and checks it against the rules

`kapso.scoring` then scores the commit.
"""
