"""What a stream writer has accepted and not yet sent. No I/O: the two writers drive it."""

from ._calls import encode
from ._errors import SegueError
from ._models import Message, Receipt

BATCH_EVENTS = 1000  # The most that the gateway takes in one request.
BATCH_BYTES = 512 * 1024  # Under the 1 MB that nginx allows a request by default.

Answers = list[Receipt | SegueError]


class Backlog:
    """At most one batch of encoded events, and whether the stream has ended or failed."""

    def __init__(self) -> None:
        self.ended = False
        self.failure: Exception | None = None
        self._events: list[bytes] = []
        self._bytes = 0

    def can_answer(self, event: bytes) -> bool:
        """Whether `add` can take or refuse the event now, instead of waiting for room."""
        fits = len(self._events) < BATCH_EVENTS and self._bytes + len(event) <= BATCH_BYTES
        return fits or not self._events or self.ended or self.failure is not None

    def add(self, event: bytes, *, end: bool) -> None:
        self.check()
        if self.ended:
            raise SegueError("channel_ended", "the stream has ended")
        self._events.append(event)
        self._bytes += len(event)
        self.ended = end

    def can_take(self) -> bool:
        return bool(self._events) or not self.is_open()

    def is_open(self) -> bool:
        return not self.ended and self.failure is None

    def take(self) -> list[bytes]:
        """The next batch, which is empty once everything is out. Raises if the stream has failed."""
        self.check()
        batch, self._events, self._bytes = self._events, [], 0
        return batch

    def check(self) -> None:
        if self.failure:
            raise self.failure


def check_answers(answers: Answers) -> None:
    for answer in answers:
        if isinstance(answer, SegueError):
            raise answer


def failure_notice(channel: str, failure: Exception) -> list[bytes]:
    """The batch that tells subscribers of a refused event, so that they do not wait for ever."""
    if isinstance(failure, SegueError) and failure.code in ("bad_request", "too_large"):
        return [encode(Message(channel, None, event="failed", end=True))]
    return []
