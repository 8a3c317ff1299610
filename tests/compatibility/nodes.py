"""Stores that can be saved to a folder and loaded from it, and nodes of any version on them."""

import json
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import httpx

import rig

HERE = Path(__file__).parent


class Store:
    def __init__(self, cleanup):
        self.cleanup = cleanup
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.flags = {"config": HERE / "segue.toml"}

    def node(self, binary, **flags):
        """A ready node. Its `api` and `admin` are HTTP clients for its two listeners."""
        port, admin = rig.reserve_port(self.cleanup), f"127.0.0.1:{rig.reserve_port(self.cleanup)}"
        node = rig.gateway(port, self.folder, binary, admin_listen=admin, **self.flags, **flags)
        rig.started(node, self.cleanup)
        node.api, node.admin = self._client(node.url), self._client(f"http://{admin}")
        return node

    def _client(self, url):
        headers = {"authorization": f"Bearer {rig.API_KEY}"}
        client = httpx.Client(base_url=url, headers=headers, timeout=rig.PATIENCE, verify=False)
        return self.cleanup.enter_context(client)


class Embedded(Store):
    name = "embedded"

    def save(self, recording):
        with closing(sqlite3.connect(self.folder / "segue.db")) as file:
            [[version]] = file.execute("PRAGMA user_version")
            lines = [f"PRAGMA user_version = {version};", *file.iterdump(), ""]
        (recording / "embedded.sql").write_text("\n".join(lines), "utf-8")

    def load(self, recording):
        with closing(sqlite3.connect(self.folder / "segue.db")) as file, file:
            file.executescript((recording / "embedded.sql").read_text("utf-8"))
            # These last five minutes.
            file.execute("UPDATE idempotency SET expires_at = 1 << 52")


class Redis(Store):
    name = "redis"

    def __init__(self, cleanup):
        super().__init__(cleanup)
        self.server = rig.started(rig.Redis(rig.reserve_port(cleanup), self.folder), cleanup)
        self.flags |= {"redis_url": self.server.url, "ingest_stream": "events"}

    def call(self, *command):
        cli = ["redis-cli", "-e", "-2", "--json", "-h", "127.0.0.1", "-p", str(self.server.port)]
        return json.loads(subprocess.check_output([*cli, *command]))

    def save(self, recording):
        """As the commands that make the keys again, without their expiry. Any server can run those."""
        commands = [command for key in sorted(self.call("KEYS", "*")) for command in self._commands(key)]
        (recording / "redis.jsonl").write_text("".join(f"{json.dumps(command)}\n" for command in commands))

    def _commands(self, key):
        match self.call("TYPE", key):
            case "none":
                return []
            case "string":
                value = self.call("GET", key)
                return [] if value is None else [["SET", key, value]]
            case "hash":
                return [["HSET", key, *self.call("HGETALL", key)]]
            case "set":
                return [["SADD", key, *self.call("SMEMBERS", key)]]
            case "zset":
                return [["ZADD", key, *reversed(self.call("ZRANGE", key, "0", "-1", "WITHSCORES"))]]
            case "stream":
                entries = [["XADD", key, id, *fields] for id, fields in self.call("XRANGE", key, "-", "+")]
                # Of a group's description, the second item is its name and the eighth its last delivered id.
                groups = self.call("XINFO", "GROUPS", key)
                return entries + [
                    ["XGROUP", "CREATE", key, group[1], group[7], "MKSTREAM"] for group in groups
                ]
            case other:
                raise NotImplementedError(f"{key} is a {other}")

    def load(self, recording):
        for line in (recording / "redis.jsonl").read_text().splitlines():
            self.call(*json.loads(line))


STORES = [Embedded, Redis]
