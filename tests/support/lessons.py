"""Campaigns to learn from, written straight into a real journal and a real repository."""

import itertools
from contextlib import closing

from kapso import Kapso
from kapso.brief.provider import Topic
from kapso.config import load_config
from kapso.journal.history import History
from kapso.journal.launch import Launch, Outcome
from kapso.journal.objective import Objective
from kapso.journal.records import (
    Consulted,
    Evaluation,
    Experiment,
    Measurement,
    Result,
    Submission,
    Verdict,
)
from kapso.journal.store import Journal
from kapso.lessons.bank_commands import all_cards
from kapso.lessons.serving import open_provider
from kapso.workspace.repository import ExperimentWorkspace, text_entry

GOAL = "Maximize the throughput of the request router"
OBJECTIVE = Objective(metric="score", direction="maximize")
CODE = """BATCH_SIZE = 8
RETRY_RATE = 0.5


def route(requests, backends):
    pending = list(requests)
    chosen = pick_backend(backends)
    return dispatch(pending, chosen)
"""
CACHED = CODE.replace("pick_backend(backends)", "cached_backend(tuple(backends))")
SORTED = CODE.replace("list(requests)", "sorted(requests, key=priority_of)")


def tuned(batch, rate=0.5, code=CODE):
    return code.replace("= 8", f"= {batch}").replace("= 0.5", f"= {rate}")


class Campaign:
    """A score is a number, a list of runs, a mapping of metrics, or the text of a failure."""

    def __init__(self, root, score=10, *, code=CODE, goal=GOAL, objective=OBJECTIVE, **launch):
        self.root, self.objective = root, objective
        (root / ".kapso").mkdir(parents=True)
        self.workspace, commit = ExperimentWorkspace.create(root, {"router.py": text_entry(code)})
        self.journal = Journal(root / ".kapso" / "journal.sqlite")
        self.journal.append(Launch(goal=goal, **launch), objective)
        self.best = 0
        self._score(0, commit, score if isinstance(score, list) else [score] * 2, "")

    def add(
        self,
        code,
        score,
        summary="Cache the backend",
        *,
        parent=None,
        used=(),
        best=False,
        **fields,
    ):
        history = self.journal.history
        id_, parent = len(history.experiments) + 1, self.best if parent is None else parent
        files = code if isinstance(code, dict) else {"router.py": code}
        commit = self.workspace.commit(
            history.submissions[parent].commit,
            {path: text_entry(text) for path, text in files.items()},
            summary,
        )
        self.journal.append(
            Experiment(id=id_, parent=parent, branch=f"e{id_}", agent="test", **fields),
            *(
                Consulted(experiment=id_, kind="card", id=card, title="", how="used")
                for card in used
            ),
        )
        self._score(id_, commit, score if isinstance(score, list) else [score], summary)
        self.best = id_ if best else self.best
        return self

    def record(self, *records):
        self.journal.append(*records)
        return self

    def end(self, improved=None, **outcome):
        verdict = Verdict(
            winner=self.best,
            baseline_score=None,
            final_score=None,
            score_interval=None,
            metrics={},
            improved=bool(self.best) if improved is None else improved,
            note="",
        )
        self.journal.append(
            Outcome(
                stopped_reason="max_iterations",
                stop_detail="",
                verdict=verdict,
                succeeded=False,
                seconds=1,
                **outcome,
            )
        )
        self.journal.close()
        return self.root

    def _score(self, id_, commit, scores, summary):
        runs = [self._measurement(score) for score in scores]
        self.journal.append(
            Submission(experiment=id_, commit=commit, tree="", summary=summary),
            *(
                Evaluation(experiment=id_, purpose="duel" if n else "first", measurement=run)
                for n, run in enumerate(runs)
            ),
            Result.of(id_, runs[0]),
        )

    def _measurement(self, score):
        if isinstance(score, str):
            return Measurement(failure="exit status 1", diagnostics=f"Traceback\n{score}\n")
        metrics = score if isinstance(score, dict) else {self.objective.metric: score}
        return Measurement(score=metrics[self.objective.metric], metrics=metrics)


class BankAndCampaigns:
    """One bank, and the campaigns around it."""

    def __init__(self, folder, name="bank"):
        self.folder, self.bank = folder, folder / name
        self._numbers = (f"{name}-{number}" for number in itertools.count())

    def campaign(self, *arguments, **options):
        return Campaign(self.folder / next(self._numbers), *arguments, **options)

    def gain(self, code=CACHED, score=12, summary="Cache the backend", **options):
        return self.campaign(**options).add(code, score, summary, best=True).end()

    def learn(self, source, **options):
        return Kapso(bank=self.bank).learn(source, quiet=True, **{"model": "none"} | options)

    def cards(self, expects=None):
        return [card for card in all_cards(self.bank) if expects in (None, card.header.expects)]

    def file(self, id_):
        return self.bank / "cards" / f"{id_}.md"

    def write_card(self, id_, text):
        self.file(id_).parent.mkdir(parents=True, exist_ok=True)
        self.file(id_).write_text(text)

    def journal(self, scope=None):
        journal = Journal(self.folder / f"{next(self._numbers)}.sqlite")
        journal.append(Launch(goal=GOAL, serving_scope=scope or {}))
        return journal

    def served(self, scope=None, journal=None, **about):
        with closing(
            open_provider(self.bank, load_config(), journal or self.journal(scope))
        ) as provider:
            return provider.references(topic(**about))


def topic(goal=GOAL, code=CODE, objective=OBJECTIVE, history=None, agent="test", id_=1, parent=0):
    experiment = Experiment(id=id_, parent=parent, branch="", agent=agent)
    return Topic(goal, objective, experiment, history or History(), ["router.py"], lambda _: code)
