"""This package does the work of `kapso compare`: a campaign's judge, with no agent.

comparing.py   is the entry point
request.py     reads the arguments and `kapso.yaml`
revisions.py   takes a revision out of the user's repository
sides.py       gathers the files of both sides
harness.py     gives both sides the same benchmark, and says where they still differ
judging.py     measures BASE as a baseline, and HEAD as its only experiment
findings.py    holds the result, which `pull_request.py` writes as Markdown
"""
