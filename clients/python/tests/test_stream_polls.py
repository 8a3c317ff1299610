"""Many silent writers at once. A fake gateway counts their polls, and can leave them unanswered."""

import asyncio
import threading
import time
from contextlib import AsyncExitStack, ExitStack

import httpx

from rig import API_KEY, eventually, until
from segue_client import AsyncPublisher, Publisher

WRITERS = 150


class Gateway:
    def __init__(self):
        self.polls = []
        self.writes = 0

    def note(self, request):
        """Whether the request is a poll."""
        if request.method == "GET":
            self.polls.append((time.monotonic(), request.url.params["channel"]))
        else:
            self.writes += 1
        return request.method == "GET"

    def answer(self, request):
        place = {"channel": "room", "offset": 1, "cursor": "one"}
        if request.method == "GET":
            return httpx.Response(200, json={**place, "end": False})
        return httpx.Response(200, json=[{**place, "duplicate": False}])

    def has_heard_from_all(self):
        return len({channel for _, channel in self.polls[16:]}) == WRITERS

    def assert_paced_since(self, start):
        seconds = self.polls[-1][0] - start
        assert len(self.polls) <= 2 * 16 + 200 * seconds


def test_silent_writers_poll_16_at_once_and_200_times_a_second_and_hold_up_no_write():
    gateway, answering = Gateway(), threading.Event()

    def handle(request):
        if gateway.note(request):
            answering.wait()
        return gateway.answer(request)

    with ExitStack() as stack:
        http = stack.enter_context(httpx.Client(transport=httpx.MockTransport(handle)))
        publisher = Publisher("http://127.0.0.1", API_KEY, http=http)
        streams = [stack.enter_context(publisher.stream(f"room:{number}")) for number in range(WRITERS)]
        stack.callback(answering.set)
        assert not any(stream.stopped.is_set() for stream in streams)
        until(lambda: len(gateway.polls) >= 16)
        for stream in streams:
            stream.write("token")
        until(lambda: gateway.writes == WRITERS)
        assert len(gateway.polls) == 16

        start = time.monotonic()
        answering.set()
        until(gateway.has_heard_from_all)
    gateway.assert_paced_since(start)


async def test_so_do_silent_async_writers():
    gateway, answering = Gateway(), asyncio.Event()

    async def handle(request):
        if gateway.note(request):
            await answering.wait()
        return gateway.answer(request)

    async with AsyncExitStack() as stack:
        http = await stack.enter_async_context(httpx.AsyncClient(transport=httpx.MockTransport(handle)))
        publisher = AsyncPublisher("http://127.0.0.1", API_KEY, http=http)
        streams = [await stack.enter_async_context(publisher.stream(f"room:{n}")) for n in range(WRITERS)]
        stack.callback(answering.set)
        assert not any(stream.stopped.is_set() for stream in streams)
        await eventually(lambda: len(gateway.polls) >= 16)
        for stream in streams:
            await stream.write("token")
        await eventually(lambda: gateway.writes == WRITERS)
        assert len(gateway.polls) == 16

        start = time.monotonic()
        answering.set()
        await eventually(gateway.has_heard_from_all)
    gateway.assert_paced_since(start)
