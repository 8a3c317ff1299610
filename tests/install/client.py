"""Usage: client.py URL [CURSOR]

Without a cursor, it receives one event live, misses a second, and prints its cursor. With one, it resumes.
"""

import asyncio
import sys

from segue_client import AsyncPublisher, Subscription

CHANNEL = "python"


async def main(url, cursor=None):
    async with asyncio.timeout(60), AsyncPublisher(url, api_key="dev") as publisher:
        expected = ["missed", "after"] if cursor else ["live"]
        async with Subscription(url, CHANNEL, cursor=cursor) as subscription:
            await publisher.publish(CHANNEL, expected[-1])
            received = [(await anext(subscription)).data for _ in expected]
        assert received == expected, received

        if not cursor:
            await publisher.publish(CHANNEL, "missed")
            print(subscription.cursor)


asyncio.run(main(*sys.argv[1:]))
