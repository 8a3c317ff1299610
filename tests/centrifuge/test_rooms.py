"""Publishing, presence and history, in a room that all the SDKs share."""

import httpx

import rig
from sdks import wait_for
from segue_client import Publisher


def test_the_sdks_publish_see_each_other_and_read_history(tmp_path, start_node, start_sdks):
    (tmp_path / "segue.toml").write_text('[[channel]]\npattern = "chat"\npresence = true\n')
    node = start_node(config=tmp_path / "segue.toml", presence_grace="100ms")
    sdks = start_sdks(node, "chat")
    for sdk in sdks:
        sdk.wait_for(f"join {sdk.name}")
    members = " ".join(sorted(sdk.name for sdk in sdks))

    with Publisher(node.url, rig.API_KEY) as backend:
        backend.publish("chat", None)
        said = ["null"]
        for sdk in sdks:
            said.append(f'{{"from":"{sdk.name}","text":"two\\nlines"}}')
            sdk.type(said[-1])
            sdk.wait_for("refused 108")
            assert sdk.printed("members") == [members], sdk
            assert sdk.printed("history") == [f"{said[-1]} {said[-2]}"], sdk
        history = httpx.get(
            f"{node.url}/v1/history?channel=chat", headers={"Authorization": f"Bearer {rig.API_KEY}"}
        )
        assert [event["sub"] for event in history.json()["frames"][1:]] == [sdk.name for sdk in sdks]

        wait_for(sdks, f"event {said[-1]}")
        for sdk in sdks:
            assert sdk.printed("event") == said, sdk

        while sdks:
            removed = sdks.pop()
            backend.unsubscribe(removed.name, "chat")
            removed.wait_for("unsubscribed 2000")
            wait_for(sdks, f"leave {removed.name}")
