"""Follows channels from one connection to the next, for as long as they last."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import httpx

from ._connection import Connection, Dialer, Received
from ._errors import SegueError, decoding_errors
from ._models import Frame, Item, Unsubscribed, event_or_gap, snapshot
from ._progress import JUMPS, Progress
from ._retries import Retries, log

# Called with each item, or None for a `subscribed`, and the cursor that follows it.
Deliver = Callable[[Item | None, str | None], Awaitable[None]]

# Repeats come right after `subscribed`. If they take longer than this, the store has probably lost them.
CATCH_UP_SECONDS = 2.0
# Only a connection that lasts this long resets the backoff, in case the gateway accepts and then drops.
STABLE_SECONDS = 5.0


class ConnectionManager:
    def __init__(
        self,
        http: httpx.AsyncClient,
        dialer: Dialer,
        progress: Progress,
        deliver: Deliver,
        retry_for: float,
        may_lose_channels: bool,
    ) -> None:
        self._http = http
        self._dialer = dialer
        self._progress = progress
        self._deliver = deliver
        self._retry_for = retry_for
        self._may_lose_channels = may_lose_channels

    async def run(self) -> None:
        """Returns when every channel has ended, and raises on a final error or when retries run out."""
        retries = Retries(self._retry_for)
        while connection := await self._connect(retries):
            connected_at = time.monotonic()
            try:
                return await self._follow(connection)
            except SegueError as error:
                if time.monotonic() - connected_at >= STABLE_SECONDS:
                    retries = Retries(self._retry_for)
                retries.renew_deadline()
                if not self._dialer.tokens.drop_if_refused(error):
                    await asyncio.sleep(retries.delay_after(error))

    async def _connect(self, retries: Retries) -> Connection | None:
        while True:
            try:
                connection = await self._dialer.dial(self._http, self._progress.cursor)
            except SegueError as error:
                await asyncio.sleep(retries.delay_after(error))
                continue
            if connection is None and not self._progress.may_have_ended:
                raise SegueError("unexpected_response", "HTTP 204, but the channels have not ended")
            return connection

    async def _follow(self, connection: Connection) -> None:
        """Reads a connection and its successors until the channels end or one of them breaks."""
        self._progress.start_resume()
        catch_up_by = None
        try:
            while not self._progress.ended:
                received = await _read_by(connection, None if self._progress.in_step else catch_up_by)
                await self._handle_frame(received)
                if received.frame["type"] == "server_restarting":
                    successor = await self._hand_over(connection)
                    if successor is None:
                        return
                    connection, predecessor = successor, connection
                    await predecessor.aclose()
                    self._progress.start_catch_up()
                    catch_up_by = time.monotonic() + CATCH_UP_SECONDS
                    log.info("handed over to the next node")
        finally:
            await connection.aclose()

    async def _hand_over(self, old: Connection) -> Connection | None:
        """Keeps delivering from `old` until its successor is subscribed. None if the channels end first."""
        # These attempts need no limit of their own: they stop when the old connection does.
        dialing = asyncio.create_task(self._connect(Retries(math.inf)))
        successor = None
        try:
            while not self._progress.ended:
                received = await _read_until(old, dialing)
                if received is None:
                    successor = dialing.result()
                    if successor is None:
                        raise SegueError("draining", "the channels ended meanwhile", temporary=True)
                    break
                await self._handle_frame(received)
                if received.frame["type"] in JUMPS and not self._progress.ended:
                    # If the cursor moved back, the successor would look in step and repeat lost events.
                    raise SegueError("draining", "a gap or snapshot ended the handover", temporary=True)
            return successor
        finally:
            if successor is None:
                dialing.cancel()
                [unused] = await asyncio.gather(dialing, return_exceptions=True)
                if isinstance(unused, Connection):
                    await unused.aclose()

    async def _handle_frame(self, received: Received) -> None:
        frame = received.frame
        if frame["type"] == "unsubscribed":
            await self._drop_channel(frame)
        elif frame["type"] in ("subscribed", "event", *JUMPS):
            with decoding_errors():
                item = snapshot(frame) if frame["type"] == "segue.snapshot" else event_or_gap(frame)
                new = self._progress.advance(*received)
            if new:
                await self._deliver(item, self._progress.cursor)

    async def _drop_channel(self, frame: Frame) -> None:
        with decoding_errors():
            channel, code = frame["channel"], frame["code"]
        if not self._may_lose_channels or self._progress.channels == [channel]:
            raise SegueError(code, f"the gateway ended the subscription to {channel}")
        # Both connections of a handover may say so.
        if channel in self._progress.channels:
            self._progress.drop(channel)
            self._dialer.drop(channel)
            await self._deliver(Unsubscribed(channel), self._progress.cursor)


async def _read_by(connection: Connection, deadline: float | None) -> Received:
    """The next frame. Past `deadline` it raises, so that the subscription resumes from its own cursor."""
    left = None if deadline is None else deadline - time.monotonic()
    if left is None or left > 0:
        with suppress(TimeoutError):
            async with asyncio.timeout(left):
                return await connection.read()
    raise SegueError("unreachable", "the next connection did not catch up with the last", temporary=True)


async def _read_until(connection: Connection, dialing: asyncio.Task[Connection | None]) -> Received | None:
    """The next frame, or None once `dialing` is done. A frame dropped here comes again on the successor."""
    reading = asyncio.create_task(connection.read())
    try:
        await asyncio.wait([reading, dialing], return_when=asyncio.FIRST_COMPLETED)
        return None if dialing.done() else reading.result()
    finally:
        reading.cancel()
        await asyncio.gather(reading, return_exceptions=True)
