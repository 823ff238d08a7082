from collections import Counter

import pytest

from benchmarks.compare.proposer import BUG, ODDS, Proposer
from benchmarks.compare.suite import suite

TASKS = suite()
EDITS = "Reply with edits:\n<<<<<<< SEARCH\nold\n=======\nnew\n>>>>>>> REPLACE"


def fenced(*texts):
    return "\n".join(f"```python\n{text.strip()}\n```" for text in texts)


def whole(task):
    return "\n\n".join(task.start.values())


def rewritten(reply):
    return reply.split("```")[1].removeprefix("python\n")


def edited(program, reply):
    old, new = reply.split("<<<<<<< SEARCH\n")[1].split("\n>>>>>>> REPLACE")[0].split("\n=======\n")
    assert program.count(old) == 1
    return program.replace(old, new)


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_the_edit_is_the_same_whatever_the_format_history_or_advice(task):
    proposer, program = Proposer(task, seed=1), whole(task)
    for call in range(30):
        kind, plain = proposer.reply(fenced(program), call)
        history = fenced(whole(task), "score: 3") + "\nTry something different.\n"
        other_kind, reply = proposer.reply(f"{history}{fenced(program)}\n{EDITS}", call)
        assert (other_kind, edited(program, reply)) == (kind, rewritten(plain))
        assert rewritten(plain) != program or kind == "constant"
        program = rewritten(plain)
        compile(program, "solution.py", "exec")


def test_several_files_get_the_same_edit_as_their_concatenation():
    task = TASKS["cache"]
    proposer = Proposer(task, seed=2)
    apart = fenced(*reversed(task.start.values()))
    for call in range(30):
        assert proposer.reply(f"{apart}\n{EDITS}", call) == proposer.reply(
            f"{fenced(whole(task))}\n{EDITS}", call
        )


def test_edits_follow_the_stated_odds_and_bugs_are_mostly_repaired():
    task = TASKS["binpacking"]
    proposer = Proposer(task, seed=0)
    replies = [proposer.reply(fenced(whole(task)), call) for call in range(1000)]
    kinds = Counter(kind for kind, _ in replies)
    assert {kind: count / 1000 for kind, count in kinds.items()} == pytest.approx(ODDS, abs=0.04)

    broken = next(rewritten(reply) for kind, reply in replies if kind == "bug")
    repairs = [BUG not in proposer.reply(fenced(broken), call)[1] for call in range(300)]
    assert sum(repairs) / 300 == pytest.approx(0.8, abs=0.1)
