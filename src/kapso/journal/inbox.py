"""What agents need from the user, and the work that waits for it."""

from dataclasses import dataclass, field

from kapso.record import Record


class Request(Record):
    id: int
    experiment: int
    key: str
    """What is needed, in a word or two."""
    hit: str
    """What the agent ran into."""
    tried: str
    fix: str
    """What the user can do about it."""
    next_steps: str
    """What the agent will do then."""


class Pause(Record):
    """An experiment's work so far, from which it goes on."""

    experiment: int
    commit: str
    idea: str


class Answered(Record):
    """The user has replied. The note may hold a secret, so it is kept out of the journal."""

    request: int


@dataclass
class Inbox:
    requests: dict[int, Request] = field(default_factory=dict)
    open: dict[int, Request] = field(default_factory=dict)
    pauses: dict[int, Pause] = field(default_factory=dict)

    def add(self, record: Request | Pause | Answered) -> None:
        match record:
            case Request():
                self.requests[record.id] = self.open[record.id] = record
            case Pause():
                self.pauses[record.experiment] = record
            case Answered():
                del self.open[record.request]

    def open_for(self, experiment: int) -> list[Request]:
        return [request for request in self.open.values() if request.experiment == experiment]
