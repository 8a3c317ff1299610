"""Keeps a publisher's connections to the process and the event loop that opened them.

A forked worker inherits its parent's sockets, and would read the answers to other workers' requests.
An asyncio socket works only in the loop that opened it.
"""

import asyncio
import os
from collections.abc import AsyncGenerator
from typing import Any
from weakref import WeakSet

import httpx

from ._http import TIMEOUT
from ._pacer import AsyncPollPacer, PollPacer

# The process id is part of it, because a loop can be carried through a fork.
LoopKey = tuple[int, asyncio.AbstractEventLoop]


class Pool:
    """Sends requests through the caller's client, or through one of its own for each process."""

    def __init__(self, given: httpx.Client | None) -> None:
        self._given = given
        self._client = given or httpx.Client(timeout=TIMEOUT)
        self._pid = os.getpid()
        self._sockets: WeakSet[Any] = WeakSet()
        self._pacer = PollPacer()

    def client(self) -> httpx.Client:
        if self._pid != os.getpid():
            self._leave_parent()
        return self._client

    def pacer(self) -> PollPacer:
        if self._pid != os.getpid():
            self._leave_parent()
        return self._pacer

    def send(self, request: httpx.Request) -> httpx.Response:
        response = self.client().send(request)
        _remember_socket(response, self._sockets)
        return response

    def close(self) -> None:
        if self._given is None:
            self.client().close()

    def _leave_parent(self) -> None:
        # This closes only the child's copies, and httpx does not reuse a closed socket.
        for socket in list(self._sockets):
            socket.close()
        # A thread of the parent may have held the old client's lock.
        if self._given is None and not self._client.is_closed:
            self._client = httpx.Client(timeout=TIMEOUT)
        self._pacer = PollPacer()
        self._pid = os.getpid()


class AsyncPool:
    """Sends requests through the caller's client, or through one of its own for each process and loop."""

    def __init__(self, given: httpx.AsyncClient | None) -> None:
        self._given = given
        # Shared, because loading the certificates is slow and some frameworks make a loop for each call.
        self._tls = None if given else httpx.create_ssl_context()
        self._clients: dict[LoopKey, httpx.AsyncClient] = {}
        self._pacers: dict[LoopKey, AsyncPollPacer] = {}
        self._closed = False

    def client(self) -> httpx.AsyncClient:
        if self._given:
            return self._given
        if self._closed:
            raise RuntimeError("the publisher has been closed")
        if (key := _this_loop()) not in self._clients:
            _forget_closed_loops(self._clients)
            self._clients[key] = httpx.AsyncClient(timeout=TIMEOUT, verify=self._tls or True)
        return self._clients[key]

    def pacer(self) -> AsyncPollPacer:
        if (key := _this_loop()) not in self._pacers:
            _forget_closed_loops(self._pacers)
            self._pacers[key] = AsyncPollPacer()
        return self._pacers[key]

    async def send(self, request: httpx.Request) -> httpx.Response:
        sockets = await _sockets_of_this_loop()
        response = await self.client().send(request)
        _remember_socket(response, sockets)
        return response

    async def aclose(self) -> None:
        self._closed = True
        if client := self._clients.pop(_this_loop(), None):
            await client.aclose()


# Global, so that it outlives a dropped publisher. Collecting a generator closes its sockets, and the
# caller's client may still be using them.
_loop_sockets: dict[LoopKey, tuple[WeakSet[Any], AsyncGenerator[None, None]]] = {}


async def _sockets_of_this_loop() -> WeakSet[Any]:
    """The sockets to close when the running loop shuts down, so that no later loop tries to use them."""
    if (key := _this_loop()) not in _loop_sockets:
        _forget_closed_loops(_loop_sockets)
        sockets: WeakSet[Any] = WeakSet()
        closer = _close_at_shutdown(sockets)
        _loop_sockets[key] = sockets, closer
        await anext(closer)
    return _loop_sockets[key][0]


async def _close_at_shutdown(sockets: WeakSet[Any]) -> AsyncGenerator[None, None]:
    """asyncio has no shutdown hook, but `asyncio.run` closes unfinished generators before the loop."""
    try:
        yield
    finally:
        for socket in list(sockets):
            await socket.aclose()


def _this_loop() -> LoopKey:
    return os.getpid(), asyncio.get_running_loop()


def _forget_closed_loops(by_loop: dict[LoopKey, Any]) -> None:
    for pid, loop in list(by_loop):
        if loop.is_closed():
            by_loop.pop((pid, loop), None)


def _remember_socket(response: httpx.Response, sockets: WeakSet[Any]) -> None:
    if socket := response.extensions.get("network_stream"):
        sockets.add(socket)
