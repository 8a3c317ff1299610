"""Records what a version offers, what it stores, and what it answers about that.

Usage: record.py BINARY CHECKOUT FOLDER
"""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import jwt

import rig
from nodes import HERE, STORES, Redis
from surface import LISTS

EVENTS = [
    {"channel": "room:plain", "data": 1, "idempotency_key": "first"},
    {"channel": "room:plain", "data": {"b": [None, True], "a": "two\nlines"}, "event": "named"},
    {"channel": "room:plain", "data": 12345678901234567890123},
    {"channel": "room: é{&}😀", "data": "é😀\u2028"},
    {"channel": "room:ended", "data": None},
    {"channel": "room:ended", "data": "last", "end": True},
    *({"channel": "room:trimmed", "data": number} for number in range(5)),
]


def token(sub):
    """Older than any disconnect, and valid for as long as a recording is."""
    claims = {"sub": sub, "iat": 1, "exp": 4_000_000_000, "segue": {"subscribe": ["*"], "publish": ["*"]}}
    return jwt.encode(claims, rig.SECRET)


def ask(node, question):
    """The answer to a request. Of a stream that is the events and gaps, up to the one at offset `until`."""
    method = "POST" if "json" in question else "GET"
    parts = {part: question.get(part) for part in ["params", "json"]}
    if question["route"] == "/v1/sse":
        # A subscriber does not have the API key.
        request = httpx.stream(method, f"{node.url}/v1/sse", **parts, timeout=rig.PATIENCE, verify=False)
    else:
        request = node.api.stream(method, question["route"], **parts)
    with request as response:
        return read(response, question.get("until"))


def lines(response):
    """`iter_lines` would also split at U+2028."""
    rest = ""
    for text in response.iter_text():
        *whole, rest = (rest + text).split("\n")
        yield from whole


def read(response, until):
    if response.headers.get("content-type", "").startswith("text/event-stream"):
        frames = []
        for line in lines(response):
            frame = json.loads(line.removeprefix("data:")) if line.startswith("data:") else {}
            if frame.get("type") == "heartbeat":
                break
            if frame.get("type") in ["event", "gap"]:
                frames.append(frame)
                if frame["type"] == "event" and frame["offset"] >= until:
                    break
        return {"status": response.status_code, "frames": frames}
    body = json.loads(response.read() or "{}")
    # The wording of a refusal may change.
    return {"status": response.status_code, "body": body if response.is_success else body.get("code")}


def fill(store, node):
    """Stores events in every way. Gives the questions whose answers show all that was stored."""
    node.api.post("/v1/publish", json=EVENTS).raise_for_status()
    node.api.post("/v1/disconnect", json={"sub": "banned"}).raise_for_status()
    publish_as_client = ["node", "--no-warnings", "--experimental-websocket", HERE / "publish.js"]
    subprocess.run([*publish_as_client, node.url, token("42")], check=True, timeout=rig.PATIENCE)
    channels = [*dict.fromkeys(event["channel"] for event in EVENTS), "room:clients"]
    if isinstance(store, Redis):
        store.call("XADD", "events", "*", "channel", "room:ingested", "data", "1")
        rig.until(lambda: node.api.get("/v1/head", params={"channel": "room:ingested"}).json()["offset"])
        channels.append("room:ingested")

    empty = node.api.get("/v1/head", params={"channel": "room:empty"}).json()["cursor"]
    questions = [
        {"route": "/v1/history", "params": {"channel": "room:empty", "cursor": empty}},
        {"route": "/v1/publish", "json": EVENTS[0]},
        {"route": "/v1/publish", "json": {"channel": "room:ended", "data": "late"}},
        {"route": "/v1/sse", "params": {"channel": "private", "token": token("banned")}, "until": 0},
    ]
    for channel in channels:
        named = {"channel": channel}
        frames = node.api.get("/v1/history", params=named).json()["frames"]
        questions += [{"route": route, "params": named} for route in ["/v1/head", "/v1/history"]]
        questions += [{"route": "/v1/history", "params": named | {"cursor": f["cursor"]}} for f in frames]
        start = {"cursor": frames[0]["cursor"]} if len(frames) > 1 else {"from": "start"}
        questions.append({"route": "/v1/sse", "params": named | start, "until": frames[-1]["offset"]})
    return questions


def record(binary, checkout, folder):
    (folder / "offers").mkdir(parents=True)
    for name, make_list in LISTS.items():
        offers = sorted(set(make_list(binary, checkout)))
        (folder / f"offers/{name}.txt").write_text("".join(f"{line}\n" for line in offers), "utf-8")

    for kind in STORES:
        with ExitStack() as cleanup:
            store = kind(cleanup)
            node = store.node(binary)
            exchanges = [{"question": asked, "answer": ask(node, asked)} for asked in fill(store, node)]
            assert node.stop() == 0
            store.save(folder)
        text = "".join(f"{json.dumps(exchange)}\n" for exchange in exchanges)
        (folder / f"{kind.name}-answers.jsonl").write_text(text)


if __name__ == "__main__":
    record(*(Path(argument).absolute() for argument in sys.argv[1:]))
