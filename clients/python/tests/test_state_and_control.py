import asyncio

import pytest

from rig import API_KEY, PATIENCE, SECRET, eventually, take
from segue_client import (
    AsyncPublisher,
    Message,
    Publisher,
    SegueError,
    Snapshot,
    StateSubscription,
    Subscription,
    sign_token,
)
from segue_client._progress import Progress


async def reaches(subscription, expected):
    async with asyncio.timeout(PATIENCE):
        while subscription.values != expected:
            await anext(subscription)


async def test_the_values_begin_with_a_snapshot_and_follow_each_key(gateway, async_publisher):
    await async_publisher.publish_many([Message("room", 1, key="x"), Message("room", 0, key="y")])
    async with StateSubscription(gateway.url, "room") as room:
        assert room.values == {"x": 1, "y": 0}
        await async_publisher.publish("room", "no key")
        await async_publisher.publish("room", None, key="x")
        await async_publisher.publish("room", False, key="z", end=True)
        steps = [(getattr(change, "key", "all"), dict(room.values)) async for change in room]
    assert steps == [("all", {"x": 1, "y": 0}), ("x", {"y": 0}), ("z", {"y": 0, "z": False})]
    async with StateSubscription(gateway.url, "room") as ended:
        assert [change.state async for change in ended] == [{"y": 0, "z": False}]


async def test_an_absence_past_the_retention_or_an_erasure_brings_a_snapshot(start_gateway, start_relay):
    gateway = start_gateway(retain_events=5)
    relay = start_relay(gateway)
    async with (
        AsyncPublisher(gateway.url, API_KEY) as publisher,
        StateSubscription(relay.url, "room") as room,
    ):
        await publisher.publish("room", 1, key="old")
        await reaches(room, {"old": 1})

        relay.asking.clear()
        await asyncio.to_thread(gateway.restart)
        await publisher.publish("room", None, key="old")
        await publisher.publish_many(Message("room", number, key="new") for number in range(200))
        relay.asking.set()
        assert isinstance(*await take(room, 1), Snapshot)
        assert room.values == (await publisher.state("room")).state == {"new": 199}

        assert await publisher.erase("room")
        await reaches(room, {})


async def test_the_values_never_go_back_in_a_handover(start_gateway, start_relay):
    old, fresh = start_gateway(drain_notice="200s", shutdown_deadline="300s"), start_gateway()
    relay = start_relay(old)
    async with AsyncPublisher(fresh.url, API_KEY) as publisher, StateSubscription(relay.url, "room") as room:
        relay.target = fresh
        relay.asking.clear()
        old.process.terminate()
        await eventually(lambda: len(relay.links) > 1 and relay.links[-1].sent)
        await publisher.publish_many(Message("room", number, key="x") for number in range(50))
        await reaches(room, {"x": 49})
        relay.asking.set()
        await eventually(lambda: relay.links[0].closed)

        await publisher.publish("room", 50, key="x", end=True)
        assert {room.values["x"] async for _ in room} <= {49, 50}
        assert room.values == {"x": 50}


def test_a_snapshot_at_the_subscriptions_own_cursor_is_not_taken_for_a_repeat():
    progress = Progress(["room"], None)
    place = {"channel": "room", "offset": 7, "cursor": "seven"}
    progress.advance({"type": "event", **place}, "seven")
    progress.start_catch_up()
    with pytest.raises(SegueError, match="does not continue"):
        progress.advance({"type": "segue.snapshot", **place}, "seven")


async def test_a_user_who_is_taken_out_of_a_channel_keeps_the_others(gateway, relay, async_publisher):
    channels, removed = ["a", "b", "c"], []
    token = sign_token(SECRET, "ann", subscribe=channels)
    async with Subscription(relay.url, channels, token=token, on_unsubscribed=removed.append) as rooms:
        assert await async_publisher.unsubscribe("ann", "a")
        await async_publisher.broadcast(["a", "b"], 1)
        assert ([item.channel for item in await take(rooms, 1)], removed) == (["b"], ["a"])
        assert (await async_publisher.subscribers(channels)).counts == {"a": 0, "b": 1, "c": 1}
        [connection] = (await async_publisher.connections("ann")).connections
        assert (connection.transport, connection.offsets) == ("sse", {"b": 1, "c": 0})

        relay.asking.clear()
        await asyncio.to_thread(gateway.restart)
        await async_publisher.unsubscribe("ann", "b")
        relay.asking.set()
        await eventually(lambda: b"unsubscribed" in relay.links[-1].answered)
        await async_publisher.broadcast(channels, 2)
        assert ([item.channel for item in await take(rooms, 1)], removed) == (["c"], ["a", "b"])
        assert b"channel=a" not in relay.links[-1].sent

    removed.clear()
    async with Subscription(gateway.url, ["a", "c"], token=token, on_unsubscribed=removed.append) as rooms:
        await async_publisher.unsubscribe("ann", "c")
        with pytest.raises(SegueError, match="forbidden"):
            await take(rooms, 1)
    assert removed == ["a"]
    with pytest.raises(SegueError, match="forbidden"):
        await StateSubscription(gateway.url, "a", token=token).__aenter__()


async def test_without_a_handler_a_lost_channel_raises_and_keeps_its_place(gateway, async_publisher):
    def subscription(cursor=None):
        token = sign_token(SECRET, "ann", subscribe=["a", "b"])
        return Subscription(gateway.url, ["a", "b"], token=token, cursor=cursor)

    async with subscription() as rooms:
        await async_publisher.publish("a", "before")
        assert [item.data for item in await take(rooms, 1)] == ["before"]
        await async_publisher.unsubscribe("ann", "a")
        await async_publisher.broadcast(["a", "b"], "after")
        with pytest.raises(SegueError, match="forbidden: the gateway ended the subscription to a"):
            await take(rooms, 1)

    async with subscription(rooms.cursor) as again:
        assert {(item.channel, item.data) for item in await take(again, 2)} == {
            ("a", "after"),
            ("b", "after"),
        }


def test_the_blocking_publisher_has_the_same_calls(relay, publisher):
    publisher.publish("ended", None, end=True)
    relay.answers_to_lose = 1
    with Publisher(relay.url, API_KEY) as unlucky:
        stored, refused = unlucky.broadcast(["room", "ended"], "hello", event="said")
    assert (stored.offset, stored.duplicate, refused.code) == (1, True, "channel_ended")

    publisher.publish("room", 2, key="x")
    assert [(event.key, event.data) for event in publisher.history("room", start="last:1").frames] == [
        ("x", 2)
    ]
    assert publisher.state("room").state == {"x": 2}
    assert publisher.erase("room") and publisher.unsubscribe("ann", "room")
    assert publisher.state("room").state == {}
    assert publisher.subscribers("room").counts == {"room": 0}
    assert publisher.connections("ann").connections == []
