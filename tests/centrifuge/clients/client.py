"""A subscriber on centrifuge-python. ../sdks.py says what it takes and prints."""

import asyncio
import json
import sys
from urllib.request import urlopen

import centrifuge

FORMAT, URL, TOKEN_URL, CHANNEL = sys.argv[1:]
IS_JSON = FORMAT == "json"


def say(*words):
    print(*words, flush=True)


def encode(value):
    return value if IS_JSON else json.dumps(value).encode()


def text(data):
    return json.dumps(data, separators=(",", ":"), ensure_ascii=False) if IS_JSON else data.decode()


def fetch_token():
    with urlopen(TOKEN_URL) as response:
        return response.read().decode()


class ClientEvents(centrifuge.ClientEventHandler):
    async def on_disconnected(self, context):
        say("stopped", context.code)


class SubscriptionEvents(centrifuge.SubscriptionEventHandler):
    async def on_subscribed(self, context):
        say("subscribed", "recovered" if context.recovered else "lost" if context.was_recovering else "new")

    async def on_unsubscribed(self, context):
        say("unsubscribed", context.code)

    async def on_publication(self, context):
        say("event", text(context.pub.data))

    async def on_join(self, context):
        say("join", context.info.user)

    async def on_leave(self, context):
        say("leave", context.info.user)


async def main():
    client = centrifuge.Client(
        URL,
        events=ClientEvents(),
        get_token=lambda: asyncio.to_thread(fetch_token),
        use_protobuf=not IS_JSON,
        min_reconnect_delay=0.05,
        max_reconnect_delay=0.2,
    )
    subscription = client.new_subscription(CHANNEL, events=SubscriptionEvents(), join_leave=True)
    await subscription.subscribe()
    await client.connect()

    while line := await asyncio.to_thread(sys.stdin.readline):
        await subscription.publish(encode(json.loads(line)))
        presence = await subscription.presence()
        say("members", *sorted(info.user for info in presence.clients.values()))
        history = await subscription.history(limit=2, reverse=True)
        say("history", *(text(publication.data) for publication in history.publications))
        try:
            await client.rpc("any", encode({}))
        except centrifuge.ReplyError as error:
            say("refused", error.code)


asyncio.run(main())
