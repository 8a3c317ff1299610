"""What a store keeps too briefly for a recording. These need the earlier binary in SEGUE_OLD_BIN."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx

import rig
from segue_client import sign_token

OLD = os.environ["SEGUE_OLD_BIN"]
NOTIFY_SECRET = "whsec_" + "A" * 32


def join(store, node, sub):
    token = sign_token(rig.SECRET, sub, subscribe="lobby", info={"name": sub})
    stream = httpx.stream("GET", f"{node.url}/v1/sse", params={"channel": "lobby", "token": token})
    store.cleanup.enter_context(stream).raise_for_status()


def test_both_versions_list_the_users_of_both(store):
    old, new = store.node(OLD), store.node(rig.BINARY)
    join(store, old, "ann")
    join(store, new, "bob")

    def listed(node):
        return node.api.get("/v1/presence", params={"channel": "lobby"}).json()["members"]

    both = [{"sub": sub, "info": {"name": sub}} for sub in ["ann", "bob"]]
    rig.until(lambda: listed(old) == listed(new) == both)


def test_a_notify_message_that_the_old_version_queued_is_sent(store):
    calls = []

    class Backend(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            calls.append((self.path, self.headers["webhook-id"], message))
            self.send_response(503 if self.path == "/old" else 204)
            self.end_headers()

    backend = store.cleanup.enter_context(HTTPServer(("127.0.0.1", 0), Backend))
    threading.Thread(target=backend.serve_forever, daemon=True).start()
    store.cleanup.callback(backend.shutdown)
    url = f"http://127.0.0.1:{backend.server_port}"
    store.flags |= {"config": store.folder / "segue.toml", "notify_secret": NOTIFY_SECRET}
    store.flags["config"].write_text('[[channel]]\npattern = "lobby"\npresence = true\nnotify = true\n')

    old = store.node(OLD, notify_url=f"{url}/old")
    join(store, old, "ann")
    rig.until(lambda: calls)
    assert old.stop() == 0
    store.node(rig.BINARY, notify_url=f"{url}/new")
    _, id, message = calls[0]
    rig.until(lambda: ("/new", id, message) in calls)
