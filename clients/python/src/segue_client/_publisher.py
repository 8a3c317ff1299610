"""The backend API, blocking and asynchronous. Every call is retried, and none can store twice."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Self, TypeVar

import httpx

from . import _calls as calls
from ._calls import Call
from ._errors import SegueError, network_errors
from ._http import base_url, bearer
from ._models import Head, History, Message, Receipt, Snapshot, Subscribers, UserConnections
from ._pools import AsyncPool, Pool
from ._retries import Retries
from ._writer import AsyncStreamWriter, StreamWriter, open_async_stream, open_stream

T = TypeVar("T")

# The gateway remembers an idempotency key for five minutes. The last attempt must land within them.
MAX_RETRY_SECONDS = 240


class _Settings:
    def __init__(self, url: str, api_key: str, retry_for: float) -> None:
        if not 0 <= retry_for <= MAX_RETRY_SECONDS:
            raise ValueError(
                f"retry_for must be 0 to {MAX_RETRY_SECONDS} seconds; a later retry could store twice"
            )
        self.retry_for = retry_for
        self._url = base_url(url)
        self._headers = {**bearer("api_key", api_key), "Content-Type": "application/json"}

    def request(self, http: httpx.Client | httpx.AsyncClient, call: Call[T]) -> httpx.Request:
        url = self._url + call.path
        return http.build_request(
            call.method, url, params=call.query, content=call.body, headers=self._headers
        )


class Publisher:
    """Publishes through restarts and outages of up to `retry_for` seconds.

    Threads may share it, and it may be used on both sides of a fork.
    Pass `http` to choose timeouts, certificates or a proxy; closing it is then up to you.
    """

    def __init__(
        self, url: str, api_key: str, *, retry_for: float = 30, http: httpx.Client | None = None
    ) -> None:
        self._settings = _Settings(url, api_key, retry_for)
        self._pool = Pool(http)

    def publish(
        self,
        channel: str,
        data: Any,
        *,
        event: str | None = None,
        idempotency_key: str | None = None,
        end: bool = False,
        key: str | None = None,
    ) -> Receipt:
        """Returns once the store has the event. With a `key`, it also changes the channel's state."""
        message = Message(channel, data, event=event, idempotency_key=idempotency_key, end=end, key=key)
        return self._call(calls.publish(message))

    def publish_many(self, messages: Iterable[Message]) -> list[Receipt | SegueError]:
        """Publishes up to 1,000 events at once. One that its channel refused has an error in its place."""
        encoded = [calls.encode(message) for message in messages]
        return self._call(calls.publish_many(encoded)) if encoded else []

    def broadcast(
        self,
        channels: Iterable[str],
        data: Any,
        *,
        event: str | None = None,
        idempotency_key: str | None = None,
    ) -> list[Receipt | SegueError]:
        """Publishes one event to up to 10,000 channels. The answers are in their order."""
        return self._call(calls.broadcast(channels, data, event, idempotency_key))

    def stream(self, channel: str) -> AbstractContextManager[StreamWriter]:
        """A writer for many small events in order. Leaving the `with` block ends the channel."""
        return open_stream(
            channel,
            lambda batch: self._call(calls.publish_many(batch)),
            lambda: self._call(calls.head(channel), retry=False),
            self._pool.pacer,
        )

    def head(self, channel: str) -> Head:
        """The channel's newest place. A subscriber that starts from its cursor gets all that follows."""
        return self._call(calls.head(channel))

    def state(self, channel: str) -> Snapshot:
        """The latest data of each of the channel's keys."""
        return self._call(calls.state(channel))

    def history(
        self, channel: str, *, cursor: str | None = None, start: str | None = None, limit: int | None = None
    ) -> History:
        """A page of what follows `cursor`. Without one it begins at `start`: `start` or `last:N`."""
        return self._call(calls.history(channel, cursor, start, limit))

    def disconnect(self, sub: str) -> None:
        """Closes a user's connections and revokes the tokens issued so far."""
        self._call(calls.disconnect(sub))

    def unsubscribe(self, sub: str, channel: str) -> bool:
        """Takes a user out of one channel, and tells whether every node has confirmed it."""
        return self._call(calls.unsubscribe(sub, channel))

    def erase(self, channel: str) -> bool:
        """Deletes a channel's events and state, and tells whether every node has confirmed it."""
        return self._call(calls.erase(channel))

    def subscribers(self, channels: str | Iterable[str]) -> Subscribers:
        """How many subscribers each of up to 64 channels has."""
        return self._call(calls.subscribers(channels))

    def connections(self, sub: str) -> UserConnections:
        """A user's open connections on all nodes."""
        return self._call(calls.connections(sub))

    def close(self) -> None:
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, call: Call[T], *, retry: bool = True) -> T:
        retries = Retries(self._settings.retry_for if retry else 0)
        while True:
            try:
                with network_errors():
                    request = self._settings.request(self._pool.client(), call)
                    return call.read(self._pool.send(request))
            except SegueError as error:
                time.sleep(retries.delay_after(error))


class AsyncPublisher:
    """`Publisher` for asyncio. It may be used in more than one event loop."""

    def __init__(
        self, url: str, api_key: str, *, retry_for: float = 30, http: httpx.AsyncClient | None = None
    ) -> None:
        self._settings = _Settings(url, api_key, retry_for)
        self._pool = AsyncPool(http)

    async def publish(
        self,
        channel: str,
        data: Any,
        *,
        event: str | None = None,
        idempotency_key: str | None = None,
        end: bool = False,
        key: str | None = None,
    ) -> Receipt:
        """Returns once the store has the event. With a `key`, it also changes the channel's state."""
        message = Message(channel, data, event=event, idempotency_key=idempotency_key, end=end, key=key)
        return await self._call(calls.publish(message))

    async def publish_many(self, messages: Iterable[Message]) -> list[Receipt | SegueError]:
        """Publishes up to 1,000 events at once. One that its channel refused has an error in its place."""
        encoded = [calls.encode(message) for message in messages]
        return await self._call(calls.publish_many(encoded)) if encoded else []

    async def broadcast(
        self,
        channels: Iterable[str],
        data: Any,
        *,
        event: str | None = None,
        idempotency_key: str | None = None,
    ) -> list[Receipt | SegueError]:
        """Publishes one event to up to 10,000 channels. The answers are in their order."""
        return await self._call(calls.broadcast(channels, data, event, idempotency_key))

    def stream(self, channel: str) -> AbstractAsyncContextManager[AsyncStreamWriter]:
        """A writer for many small events in order. Leaving the `async with` block ends the channel."""
        return open_async_stream(
            channel,
            lambda batch: self._call(calls.publish_many(batch)),
            lambda: self._call(calls.head(channel), retry=False),
            self._pool.pacer,
        )

    async def head(self, channel: str) -> Head:
        """The channel's newest place. A subscriber that starts from its cursor gets all that follows."""
        return await self._call(calls.head(channel))

    async def state(self, channel: str) -> Snapshot:
        """The latest data of each of the channel's keys."""
        return await self._call(calls.state(channel))

    async def history(
        self, channel: str, *, cursor: str | None = None, start: str | None = None, limit: int | None = None
    ) -> History:
        """A page of what follows `cursor`. Without one it begins at `start`: `start` or `last:N`."""
        return await self._call(calls.history(channel, cursor, start, limit))

    async def disconnect(self, sub: str) -> None:
        """Closes a user's connections and revokes the tokens issued so far."""
        await self._call(calls.disconnect(sub))

    async def unsubscribe(self, sub: str, channel: str) -> bool:
        """Takes a user out of one channel, and tells whether every node has confirmed it."""
        return await self._call(calls.unsubscribe(sub, channel))

    async def erase(self, channel: str) -> bool:
        """Deletes a channel's events and state, and tells whether every node has confirmed it."""
        return await self._call(calls.erase(channel))

    async def subscribers(self, channels: str | Iterable[str]) -> Subscribers:
        """How many subscribers each of up to 64 channels has."""
        return await self._call(calls.subscribers(channels))

    async def connections(self, sub: str) -> UserConnections:
        """A user's open connections on all nodes."""
        return await self._call(calls.connections(sub))

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _call(self, call: Call[T], *, retry: bool = True) -> T:
        retries = Retries(self._settings.retry_for if retry else 0)
        while True:
            try:
                with network_errors():
                    request = self._settings.request(self._pool.client(), call)
                    return call.read(await self._pool.send(request))
            except SegueError as error:
                await asyncio.sleep(retries.delay_after(error))
