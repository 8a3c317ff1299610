"""Reads a subscription's items in a background task, a little ahead of the application."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack

import httpx

from ._connection import Dialer
from ._connection_manager import ConnectionManager
from ._models import Item
from ._progress import Progress
from ._token_cache import Token, TokenCache

# Enough to keep reading while the application works. Beyond it, the backlog waits in the gateway's store.
READ_AHEAD = 64


class Reader:
    """`cursor` is the place after the item last returned."""

    def __init__(
        self,
        url: str,
        channels: Sequence[str],
        cursor: str | None,
        start: str,
        token: Token | None,
        retry_for: float,
        http: httpx.AsyncClient | None,
        *,
        may_lose_channels: bool = False,
    ) -> None:
        if not retry_for >= 0:
            raise ValueError("retry_for must be 0 or more seconds")
        self.cursor = cursor
        self._dialer = Dialer(url, channels, start, TokenCache(token))
        self._progress = Progress(channels, cursor)
        self._retry_for = retry_for
        self._http = http
        self._may_lose_channels = may_lose_channels
        self._unread: asyncio.Queue[tuple[Item, str | None]] = asyncio.Queue(READ_AHEAD)
        self._subscribed = False
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Returns once subscribed."""
        if self._task:
            raise RuntimeError("a Subscription is used once; pass its cursor to a new one")
        self._task = asyncio.create_task(self._run(), name="segue-subscription")
        self._task.add_done_callback(lambda _: self._changed.set())
        try:
            await self._changed.wait()
            if not self._subscribed and self._task.done():
                self._task.result()
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)

    async def next(self) -> Item:
        """Raises `StopAsyncIteration` at the end. Cancelling this loses nothing."""
        if self._task is None:
            raise RuntimeError("enter the Subscription first: `async with Subscription(...) as events`")
        while self._unread.empty():
            if self._task.done():
                if not self._task.cancelled():
                    self._task.result()
                raise StopAsyncIteration
            self._changed.clear()
            await self._changed.wait()
        item, self.cursor = self._unread.get_nowait()
        return item

    async def _run(self) -> None:
        async with AsyncExitStack() as stack:
            http = self._http or await stack.enter_async_context(httpx.AsyncClient())
            await ConnectionManager(
                http, self._dialer, self._progress, self._deliver, self._retry_for, self._may_lose_channels
            ).run()

    async def _deliver(self, item: Item | None, cursor: str | None) -> None:
        if item:
            await self._unread.put((item, cursor))
        elif not self._subscribed:
            self._subscribed = True
            self.cursor = cursor
        self._changed.set()
