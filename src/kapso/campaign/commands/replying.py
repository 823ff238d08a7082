"""This module reads and answers agents' requests, from outside the campaign's own process."""

import os

from kapso.campaign.replies import Replies
from kapso.campaign.setup.folder import claim
from kapso.errors import InputError
from kapso.journal.launch import Launch
from kapso.journal.records import Answered, Request
from kapso.text import is_text
from kapso.workspace.stored import campaign_root, read_journal


def open_requests(campaign: str | os.PathLike[str]) -> list[Request]:
    """Return the requests that the user has not answered yet."""
    with read_journal(campaign_root(campaign)) as journal:
        return journal.open_requests


def ideas(campaign: str | os.PathLike[str]) -> dict[int, str]:
    """Return what each experiment tried or is trying, by its id."""
    with read_journal(campaign_root(campaign)) as journal:
        paused = {id_: pause.idea for id_, pause in journal.inbox.pauses.items()}
        submitted = {id_: work.summary for id_, work in journal.history.submissions.items()}
        return {
            id_: submitted.get(id_) or paused.get(id_, "") for id_ in journal.history.experiments
        }


def record_reply(campaign: str | os.PathLike[str], request_id: int, note: str) -> bool:
    """Record the user's reply to a request, and return whether the campaign can resume by itself.

    It cannot while the same experiment has other open requests, or if it needs the
    `iteration_evaluator` of the script that started it.
    """
    root = campaign_root(campaign)
    if not is_text(note):
        raise InputError("The note has bytes that are not UTF-8 text. Retype it.")
    with claim(root, resume=True) as journal:
        inbox = journal.inbox
        if request_id not in inbox.requests:
            waiting = ", ".join(map(str, inbox.open)) or "none"
            raise InputError(f"There is no request {request_id}. The open ones are: {waiting}.")
        if request_id not in inbox.open:
            raise InputError(f"Request {request_id} has its reply already. Go on with --resume.")
        Replies(root, inbox).save(request_id, note)
        journal.append(Answered(request=request_id))
        blocked = inbox.open_for(inbox.requests[request_id].experiment)
        return not blocked and not journal.latest(Launch).iteration_evaluator
