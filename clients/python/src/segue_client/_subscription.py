"""The subscriber to events that applications see."""

from collections.abc import Callable, Iterable
from typing import Self

import httpx

from ._http import channel_list
from ._models import Event, Gap, Unsubscribed
from ._reader import Reader
from ._token_cache import Token


class Subscription:
    """The events of some channels, each once and in order, whatever happens to the connection.

        async with Subscription(url, "room:1") as room:
            async for item in room:
                ...

    Items are `Event`s, and a `Gap` where the gateway no longer has what was missed. Iteration stops when
    every channel has ended. It raises `SegueError` on a final refusal, or after `retry_for` seconds
    without a connection.

    A channel that `cursor` does not cover begins at `start`: `now`, `start` or `last:N`. `token` is a
    JWT, or a function (plain or async) that is called for the first one, and again when the gateway
    refuses that as expired or invalid.

    If the backend takes the user out of one channel, `on_unsubscribed` is called with its name, and the
    others go on. Without that function, and for the last channel, it raises `forbidden`.
    """

    def __init__(
        self,
        url: str,
        channels: str | Iterable[str],
        *,
        cursor: str | None = None,
        start: str = "now",
        token: Token | None = None,
        retry_for: float = 300,
        http: httpx.AsyncClient | None = None,
        on_unsubscribed: Callable[[str], None] | None = None,
    ) -> None:
        names = list(dict.fromkeys(channel_list(channels)))
        if not names:
            raise ValueError("name at least one channel")
        if start == "state":
            raise ValueError("start must be now, start or last:N; a StateSubscription follows the state")
        self._on_unsubscribed = on_unsubscribed
        # A program that has no handler would wait for a lost channel's events for ever, so it gets an error.
        self._reader = Reader(
            url, names, cursor, start, token, retry_for, http, may_lose_channels=on_unsubscribed is not None
        )

    @property
    def cursor(self) -> str | None:
        """The place in all channels after the item last returned. Store it to go on from there later."""
        return self._reader.cursor

    async def __aenter__(self) -> Self:
        """Returns once subscribed, so whatever is published afterwards will arrive."""
        await self._reader.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._reader.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event | Gap:
        """Cancelling this, as a timeout does, loses nothing."""
        while not isinstance(item := await self._reader.next(), Event | Gap):
            if isinstance(item, Unsubscribed) and self._on_unsubscribed is not None:
                self._on_unsubscribed(item.channel)
        return item
