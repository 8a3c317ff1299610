"""Runs a small subscriber on each of Centrifugo's SDKs. The programs are in clients/.

Each takes a format, the gateway's URL, a URL that gives it a token, and a channel. It prints a line for
everything that its SDK tells it:

    subscribed new|recovered|lost, event DATA, join USER, leave USER, unsubscribed CODE, stopped CODE

For each line of input it publishes that line, asks for the members and for the last two events, and tries an
RPC. It prints those answers as `members`, `history` and `refused`. It exits at the end of its input.
"""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import rig

CLIENTS = Path(__file__).parent / "clients"
BUILT = rig.ROOT / "target/centrifuge"
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{BUILT}/classes:{BUILT}/jars/*", "Subscriber"]
COMMANDS = {
    "js-json": ["node", CLIENTS / "client.js", "json"],
    "js-protobuf": ["node", CLIENTS / "client.js", "protobuf"],
    "python-json": [sys.executable, CLIENTS / "client.py", "json"],
    "python-protobuf": [sys.executable, CLIENTS / "client.py", "protobuf"],
    "go-json": [BUILT / "go-subscriber", "json"],
    "go-protobuf": [BUILT / "go-subscriber", "protobuf"],
    "java-protobuf": [*JAVA, "protobuf"],
}
LANGUAGES = os.environ.get("SDKS", "js,python").split(",")
NAMES = [name for name in COMMANDS if name.split("-")[0] in LANGUAGES]
assert {name.split("-")[0] for name in NAMES} == set(LANGUAGES), "SDKS may list js, python, go and java"


class Sdk:
    """One running subscriber. Its name is also its user."""

    def __init__(self, name, gateway_url, token_url, channel):
        self.name = name
        self.lines = []
        url = gateway_url.replace("http", "ws", 1) + "/connection/websocket"
        command = [*COMMANDS[name], url, f"{token_url}/{name}", channel]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
        )
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        for line in self._process.stdout:
            self.lines.append(line.removesuffix("\n"))

    def printed(self, word):
        """The rest of each line that starts with this word."""
        return [line.removeprefix(f"{word} ") for line in self.lines if line.startswith(f"{word} ")]

    def wait_for(self, line, times=1):
        deadline = time.monotonic() + rig.PATIENCE
        while self.lines.count(line) < times:
            is_running = self._process.poll() is None
            assert is_running and time.monotonic() < deadline, f"{self}: no {line!r} after {self.lines[-10:]}"
            time.sleep(0.02)

    def type(self, line):
        print(line, file=self._process.stdin, flush=True)

    def close(self):
        with self._process:
            self._process.kill()
            self._reader.join()

    def __repr__(self):
        return self.name


def wait_for(sdks, line, times=1):
    for sdk in sdks:
        sdk.wait_for(line, times)


def assert_printed(sdks, lines):
    """Waits for the last of the lines, and then compares all that each subscriber has printed."""
    for sdk in sdks:
        sdk.wait_for(lines[-1], lines.count(lines[-1]))
        assert sdk.lines == lines, f"{sdk} printed {sdk.lines}"
