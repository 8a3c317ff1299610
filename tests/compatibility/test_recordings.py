"""Holds today's gateway and libraries to what record.py saw of an earlier version."""

import json

import pytest

import rig
from record import ask
from surface import LISTS


def known_part(new, old):
    """`new` without the fields that have been added since `old`."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {
            key: value if key == "data" else known_part(value, old[key])
            for key, value in new.items()
            if key in old
        }
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return [known_part(*pair) for pair in zip(new, old, strict=True)]
    return new


@pytest.mark.parametrize("name", LISTS)
def test_nothing_has_been_removed(recording, name):
    then = set((recording / f"offers/{name}.txt").read_text("utf-8").splitlines())
    assert then
    if removed := then - set(LISTS[name](rig.BINARY, rig.ROOT)):
        pytest.fail("\n".join([f"Removed from {name}:", *sorted(removed)]), pytrace=False)


def test_stored_data_and_cursors_open_whole(recording, store):
    store.load(recording)
    node = store.node(rig.BINARY)
    exchanges = [*map(json.loads, (recording / f"{store.name}-answers.jsonl").read_text().splitlines())]
    changed = []
    for exchange in exchanges:
        then, now = exchange["answer"], ask(node, exchange["question"])
        if known_part(now, then) != then:
            changed.append(f"{exchange['question']}\n  then: {then}\n  now:  {now}")
    if changed:
        pytest.fail("\n".join(["Answers have changed:", *changed]), pytrace=False)

    heads = {
        e["question"]["params"]["channel"]: e["answer"]["body"]
        for e in exchanges
        if e["question"]["route"] == "/v1/head"
    }
    assert heads
    for channel, head in heads.items():
        if not head.get("end"):
            node.api.post("/v1/publish", json={"channel": channel, "data": "next"}).raise_for_status()
            page = node.api.get("/v1/history", params={"channel": channel, "cursor": head["cursor"]}).json()
            assert [(f["offset"], f.get("data")) for f in page["frames"]] == [(head["offset"] + 1, "next")]
