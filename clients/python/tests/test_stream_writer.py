import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import API_KEY, eventually, until
from segue_client import AsyncPublisher, AsyncStreamWriter, Message, Publisher, SegueError, StreamWriter


def stored(publisher):
    events, cursor, more = [], None, True
    while more:
        page = publisher.history("room", cursor=cursor)
        events, cursor, more = events + page.frames, page.cursor, page.more
    return [f"{event.event}, end" if event.end else event.data for event in events]


def decoded(batch):
    return [Message(**json.loads(event)) for event in batch]


def test_a_stream_keeps_its_order_through_a_crash_and_a_lost_answer(gateway, relay, publisher):
    with Publisher(relay.url, API_KEY) as relayed, relayed.stream("room") as stream:
        for number in range(2500):
            stream.write(number)
            if number == 1200:
                gateway.kill()
                relay.answers_to_lose = 1
                gateway.start()
    assert relay.answers_to_lose == 0
    assert stored(publisher) == [*range(2500), "done, end"]


async def test_an_async_stream_keeps_its_order_through_a_crash_and_a_lost_answer(gateway, relay, publisher):
    async with AsyncPublisher(relay.url, API_KEY) as relayed, relayed.stream("room") as stream:
        for number in range(2500):
            await stream.write(number)
            if number == 1200:
                gateway.kill()
                relay.answers_to_lose = 1
                await asyncio.to_thread(gateway.start)
    assert relay.answers_to_lose == 0
    assert stored(publisher) == [*range(2500), "done, end"]


async def test_what_is_written_during_a_request_travels_in_one_batch(relay, publisher):
    relay.answering.clear()
    async with AsyncPublisher(relay.url, API_KEY) as relayed, relayed.stream("room") as stream:
        await stream.write("first")
        await eventually(lambda: stored(publisher) == ["first"])
        for number in range(1000):
            await stream.write(number)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(stream.write("no room"), 0.1)
        relay.answering.set()
    assert relay.count(b"POST /v1/publish") == 3
    assert stored(publisher) == ["first", *range(1000), "done, end"]


def test_large_events_are_split_into_requests_that_nginx_accepts(gateway, start_nginx, publisher):
    chunks = [str(number) * 200_000 for number in range(10)]
    with Publisher(start_nginx(gateway).url, API_KEY) as proxied, proxied.stream("room") as stream:
        for chunk in chunks:
            stream.write(chunk)
    assert stored(publisher) == [*chunks, "done, end"]


def test_an_explicit_end_is_the_only_end(publisher):
    with publisher.stream("room") as stream:
        stream.end({"tokens": 0}, event="usage")
        assert stored(publisher) == ["usage, end"]
        with pytest.raises(SegueError, match="channel_ended"):
            stream.write("late")


def test_a_value_is_captured_when_written_and_a_bad_one_leaves_the_stream_open(publisher):
    with publisher.stream("room") as stream:
        state = {"step": 1}
        stream.write(state)
        state["step"] = 2
        with pytest.raises(ValueError, match="JSON"):
            stream.write(float("nan"))
    assert stored(publisher) == [{"step": 1}, "done, end"]


def test_an_exception_ends_the_channel_as_failed(publisher):
    with pytest.raises(KeyError), publisher.stream("room") as stream:
        stream.write("so far")
        raise KeyError
    assert stored(publisher) == ["so far", "failed, end"]


async def test_cancelling_the_producer_ends_the_channel_as_failed(async_publisher, publisher):
    async def produce():
        async with async_publisher.stream("room") as stream:
            await stream.write("so far")
            await asyncio.Event().wait()

    producer = asyncio.create_task(produce())
    await eventually(lambda: stored(publisher))
    producer.cancel()
    with pytest.raises(asyncio.CancelledError):
        await producer
    assert stored(publisher) == ["so far", "failed, end"]


def test_nothing_follows_a_refused_event_but_the_end(publisher):
    with pytest.raises(SegueError, match="too_large"), publisher.stream("room") as stream:
        stream.write("x" * 300_000)
        stream.write("would hide the hole")
    assert stored(publisher) == ["failed, end"]


async def test_nothing_follows_a_refused_event_but_the_end_in_asyncio(async_publisher, publisher):
    with pytest.raises(SegueError, match="too_large"):
        async with async_publisher.stream("room") as stream:
            await stream.write("x" * 300_000)
            await stream.write("would hide the hole")
    assert stored(publisher) == ["failed, end"]


def test_a_channel_ended_by_someone_else_stops_the_producer(publisher):
    def produce():
        with publisher.stream("room") as stream:
            for number in range(5000):
                stream.write(number)
                until(lambda: publisher.head("room").end)

    with ThreadPoolExecutor() as pool:
        producing = pool.submit(produce)
        publisher.publish("room", None, event="stopped", end=True)
        with pytest.raises(SegueError, match="channel_ended"):
            producing.result()


def test_a_silent_writer_learns_of_a_stop_within_half_a_second(relay, publisher):
    with (
        Publisher(relay.url, API_KEY) as relayed,
        pytest.raises(SegueError, match="channel_ended"),
        relayed.stream("room") as stream,
    ):
        stopped = stream.stopped
        until(lambda: relay.count(b"GET /v1/head") >= 2)
        assert not stopped.is_set()
        publisher.publish("room", None, event="stopped", end=True)
        was_set = stopped.wait(0.5)
    assert was_set
    assert stored(publisher) == ["stopped, end"]


async def test_a_silent_async_writer_learns_of_a_stop_after_a_restart(gateway, relay, async_publisher):
    async with AsyncPublisher(relay.url, API_KEY, retry_for=0) as relayed:
        with pytest.raises(SegueError, match="channel_ended"):
            async with relayed.stream("room") as stream:
                stopped = stream.stopped
                gateway.kill()
                await eventually(lambda: len(relay.links) >= 2)
                await asyncio.to_thread(gateway.start)
                assert not stopped.is_set()
                await async_publisher.publish("room", None, event="stopped", end=True)
                await asyncio.wait_for(stopped.wait(), 0.5)


def test_a_writer_does_not_poll_unless_asked_and_its_own_end_is_no_stop(relay):
    with Publisher(relay.url, API_KEY) as relayed, relayed.stream("room") as stream:
        time.sleep(0.4)
        assert relay.count(b"GET /v1/head") == 0
    assert not stream.stopped.is_set()


def test_an_outage_wakes_a_blocked_producer_and_does_not_hide_its_own_exception(gateway):
    gateway.kill()
    with Publisher(gateway.url, API_KEY, retry_for=0.2) as publisher:
        with pytest.raises(SegueError, match="unreachable"), publisher.stream("room") as stream:
            for number in range(2001):
                stream.write(number)
            pytest.fail("the writer took more than two batches")
        assert stream.stopped.wait(1)
        with pytest.raises(KeyError, match="could not be ended"), publisher.stream("room"):
            raise KeyError


def test_a_writer_needs_only_a_channel_and_a_way_to_send(publisher):
    stream = StreamWriter("room", lambda batch: publisher.publish_many(decoded(batch)))
    stream.write("only")
    assert not stream.stopped.is_set()
    stream.end()
    assert stored(publisher) == ["only", "done, end"]


async def test_an_async_writer_needs_only_a_channel_and_a_way_to_send(async_publisher, publisher):
    stream = AsyncStreamWriter("room", lambda batch: async_publisher.publish_many(decoded(batch)))
    await stream.write("only")
    assert not stream.stopped.is_set()
    await stream.end()
    assert stored(publisher) == ["only", "done, end"]
