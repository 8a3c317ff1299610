"""Writers for many small events in order, such as a language model's tokens.

One request is in flight at a time, which keeps the order. Whatever is written meanwhile travels in
the next request, so batches grow with the latency and no timer holds an event back.

The answer to a write says whether somebody else has ended the channel. While there are no writes, a
writer whose `stopped` is in use asks for the channel's head, because an API key cannot subscribe.
Those polls run beside the sender, so that a slow one holds up no write. A writer that was made without
`read_head`, as in the first release, learns of an end only from its writes.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from ._backlog import Answers, Backlog, check_answers, failure_notice
from ._calls import encode
from ._errors import SegueError
from ._models import Head, Message
from ._pacer import AsyncPollPacer, PollPacer

Send = Callable[[list[bytes]], Answers]
AsyncSend = Callable[[list[bytes]], Awaitable[Answers]]
ReadHead = Callable[[], Head]
AsyncReadHead = Callable[[], Awaitable[Head]]

# Leaves 0.2 s for the round trip, of the half second in which `stopped` must be set.
POLL_SECONDS = 0.3


class StreamWriter:
    """Made by `Publisher.stream`. After an event fails, none of the later ones is sent."""

    def __init__(
        self, channel: str, send: Send, read_head: ReadHead | None = None, pacer: PollPacer | None = None
    ) -> None:
        self._channel = channel
        self._send = send
        self._read_head = read_head
        self._pacer = pacer or PollPacer()
        self._poll = _PollSchedule()
        self._poller: threading.Thread | None = None
        self._stopped = threading.Event()
        self._backlog = Backlog()
        self._changed = threading.Condition()
        self._sender = threading.Thread(target=self._send_all, name="segue-stream", daemon=True)
        self._sender.start()

    @property
    def stopped(self) -> threading.Event:
        """Set within half a second of somebody else ending the channel, and when the writer fails."""
        with self._changed:
            if self._poller is None:
                self._poller = threading.Thread(target=self._poll_all, name="segue-stream-poll", daemon=True)
                self._poller.start()
        return self._stopped

    def write(self, data: Any, *, event: str | None = None) -> None:
        """Queues an event. Waits only while a full batch is queued, and raises if an earlier one failed."""
        self._add(Message(self._channel, data, event=event))

    def end(self, data: Any = None, *, event: str | None = "done") -> None:
        """Writes the channel's last event and returns once the store has them all."""
        self._add(Message(self._channel, data, event=event, end=True))
        self._sender.join()
        self._backlog.check()

    def _add(self, message: Message) -> None:
        encoded = encode(message)
        with self._changed:
            self._changed.wait_for(lambda: self._backlog.can_answer(encoded))
            self._backlog.add(encoded, end=message.end)
            self._changed.notify_all()

    def _finish(self, event: str) -> None:
        if not self._backlog.ended:
            self.end(event=event)
        self._sender.join()
        self._backlog.check()

    def _send_all(self) -> None:
        try:
            while batch := self._next_batch():
                check_answers(self._send(batch))
        except Exception as failure:
            self._poll.enabled = False
            if notice := failure_notice(self._channel, failure):
                with suppress(Exception):
                    self._send(notice)
            with self._changed:
                self._fail(failure)

    def _next_batch(self) -> list[bytes]:
        with self._changed:
            self._changed.wait_for(self._backlog.can_take)
            self._poll.restart()
            self._changed.notify_all()
            return self._backlog.take()

    def _poll_all(self) -> None:
        while self._read_head is not None and self._is_polling():
            if (seconds := self._poll.seconds_left()) > 0:
                time.sleep(seconds)
                continue
            try:
                with self._pacer.permit():
                    ended = self._is_polling() and self._poll.begin() and self._read_head().end
            except Exception:
                continue  # The next poll follows. Only a failed write fails the writer.
            with self._changed:
                if ended and self._is_polling():
                    self._fail(_ended_elsewhere(self._channel))

    def _is_polling(self) -> bool:
        """False once the writer has ended or is failing: an end that a poll sees may then be its own."""
        return self._poll.enabled and self._backlog.is_open()

    def _fail(self, failure: Exception) -> None:
        self._backlog.failure = failure
        self._changed.notify_all()
        self._stopped.set()


class AsyncStreamWriter:
    """Made by `AsyncPublisher.stream`. After an event fails, none of the later ones is sent."""

    def __init__(
        self,
        channel: str,
        send: AsyncSend,
        read_head: AsyncReadHead | None = None,
        pacer: AsyncPollPacer | None = None,
    ) -> None:
        self._channel = channel
        self._send = send
        self._read_head = read_head
        self._pacer = pacer or AsyncPollPacer()
        self._poll = _PollSchedule()
        self._poller: asyncio.Task[None] | None = None
        self._stopped = asyncio.Event()
        self._backlog = Backlog()
        self._changed = asyncio.Condition()
        self._sender = asyncio.create_task(self._send_all(), name="segue-stream")

    @property
    def stopped(self) -> asyncio.Event:
        """Set within half a second of somebody else ending the channel, and when the writer fails."""
        if self._poller is None and not self._sender.done():
            poller = self._sender.get_loop().create_task(self._poll_all(), name="segue-stream-poll")
            self._sender.add_done_callback(lambda _: poller.cancel())
            self._poller = poller
        return self._stopped

    async def write(self, data: Any, *, event: str | None = None) -> None:
        """Queues an event. Waits only while a full batch is queued, and raises if an earlier one failed."""
        await self._add(Message(self._channel, data, event=event))

    async def end(self, data: Any = None, *, event: str | None = "done") -> None:
        """Writes the channel's last event and returns once the store has them all."""
        await self._add(Message(self._channel, data, event=event, end=True))
        await asyncio.shield(self._sender)
        self._backlog.check()

    async def _add(self, message: Message) -> None:
        encoded = encode(message)
        # Gives the sender a turn even if the producer awaits nothing else.
        await asyncio.sleep(0)
        async with self._changed:
            await self._changed.wait_for(lambda: self._backlog.can_answer(encoded))
            self._backlog.add(encoded, end=message.end)
            self._changed.notify_all()

    async def _finish(self, event: str) -> None:
        if not self._backlog.ended:
            await self.end(event=event)
        await self._sender
        self._backlog.check()

    async def _send_all(self) -> None:
        try:
            while batch := await self._next_batch():
                check_answers(await self._send(batch))
        except Exception as failure:
            self._poll.enabled = False
            if notice := failure_notice(self._channel, failure):
                with suppress(Exception):
                    await self._send(notice)
            async with self._changed:
                self._fail(failure)

    async def _next_batch(self) -> list[bytes]:
        async with self._changed:
            await self._changed.wait_for(self._backlog.can_take)
            self._poll.restart()
            self._changed.notify_all()
            return self._backlog.take()

    async def _poll_all(self) -> None:
        while self._read_head is not None and self._is_polling():
            if (seconds := self._poll.seconds_left()) > 0:
                await asyncio.sleep(seconds)
                continue
            try:
                async with self._pacer.permit():
                    ended = self._is_polling() and self._poll.begin() and (await self._read_head()).end
            except Exception:
                continue  # The next poll follows. Only a failed write fails the writer.
            async with self._changed:
                if ended and self._is_polling():
                    self._fail(_ended_elsewhere(self._channel))

    def _is_polling(self) -> bool:
        """False once the writer has ended or is failing: an end that a poll sees may then be its own."""
        return self._poll.enabled and self._backlog.is_open()

    def _fail(self, failure: Exception) -> None:
        self._backlog.failure = failure
        self._changed.notify_all()
        self._stopped.set()


class _PollSchedule:
    """When the next poll is due. A write puts it off, since its answer tells the same."""

    def __init__(self) -> None:
        self.enabled = True
        self.restart()

    def restart(self) -> None:
        self._due = time.monotonic() + POLL_SECONDS

    def seconds_left(self) -> float:
        return self._due - time.monotonic()

    def begin(self) -> bool:
        """False if a write has made the poll needless while it waited for its permit."""
        if self.seconds_left() > 0:
            return False
        self.restart()
        return True


def _ended_elsewhere(channel: str) -> SegueError:
    return SegueError("channel_ended", f"somebody else has ended {channel}")


@contextmanager
def open_stream(
    channel: str, send: Send, read_head: ReadHead, pacer: Callable[[], PollPacer]
) -> Iterator[StreamWriter]:
    writer = StreamWriter(channel, send, read_head, pacer())
    try:
        yield writer
    except BaseException as error:
        with _noted_on(error):
            writer._finish("failed")
        raise
    writer._finish("done")


@asynccontextmanager
async def open_async_stream(
    channel: str, send: AsyncSend, read_head: AsyncReadHead, pacer: Callable[[], AsyncPollPacer]
) -> AsyncIterator[AsyncStreamWriter]:
    writer = AsyncStreamWriter(channel, send, read_head, pacer())
    try:
        yield writer
    except BaseException as error:
        with _noted_on(error):
            await writer._finish("failed")
        raise
    else:
        await writer._finish("done")
    finally:
        writer._sender.cancel()


@contextmanager
def _noted_on(original: BaseException) -> Iterator[None]:
    """Keeps a failure to end the stream from hiding the exception that broke it off."""
    try:
        yield
    except SegueError as error:
        if error is not original:
            original.add_note(f"The stream could not be ended either: {error}")
