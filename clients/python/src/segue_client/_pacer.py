"""Bounds the polls of all stream writers of one publisher, which are served in the order that they ask."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

# At 200 a second, 60 silent writers each poll at their full rate. A request costs httpx about 2 ms
# of CPU, so a thousand writers that did would leave their process no time to write.
POLL_SPACING_SECONDS = 0.005
# Makes the polls slow down with the gateway, and leaves most of httpx's 100 connections to the writes.
MAX_POLLS_IN_FLIGHT = 16


class _Spacing:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next_at = 0.0

    def reserve(self) -> float:
        """The seconds until the caller's poll may start."""
        with self._lock:
            now = time.monotonic()
            start_at = max(now, self._next_at)
            self._next_at = start_at + POLL_SPACING_SECONDS
            return start_at - now


class PollPacer:
    def __init__(self) -> None:
        self._in_flight = threading.Semaphore(MAX_POLLS_IN_FLIGHT)
        self._spacing = _Spacing()

    @contextmanager
    def permit(self) -> Iterator[None]:
        with self._in_flight:
            time.sleep(self._spacing.reserve())
            yield


class AsyncPollPacer:
    def __init__(self) -> None:
        self._in_flight = asyncio.Semaphore(MAX_POLLS_IN_FLIGHT)
        self._spacing = _Spacing()

    @asynccontextmanager
    async def permit(self) -> AsyncIterator[None]:
        async with self._in_flight:
            await asyncio.sleep(self._spacing.reserve())
            yield
