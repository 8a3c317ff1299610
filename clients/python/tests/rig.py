"""Real gateways, Redis and nginx, and a TCP relay that injects network faults. All on loopback."""

import asyncio
import os
import random
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx

ROOT = Path(__file__).resolve().parents[3]
BINARY = os.environ.get("SEGUE_BIN", str(ROOT / "target/debug/segue"))
API_KEY = "python-tests-api-key"
SECRET = "python-tests-secret-of-32-bytes-or-more"
PATIENCE = 60


def until(check):
    deadline = time.monotonic() + PATIENCE
    while not check():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


async def eventually(check):
    await asyncio.to_thread(until, check)


async def take(subscription, count):
    async with asyncio.timeout(PATIENCE):
        return [await anext(subscription) for _ in range(count)]


def reserve_port(cleanup):
    """A port below the ephemeral range. Its twin stays bound, which keeps other test runs off it."""
    for port in random.sample(range(26000, 28000), 100):
        with suppress(OSError):
            cleanup.enter_context(socket.create_server(("127.0.0.1", port + 2000)))
            socket.create_server(("127.0.0.1", port)).close()
            return port
    raise AssertionError("no free port")


def started(program, cleanup):
    cleanup.callback(program.kill)
    program.start()
    return program


class Program:
    def __init__(self, port, command):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self._command = command

    def start(self):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("SEGUE_")}
        self.process = subprocess.Popen(self._command, env=environment)
        until(self._ready)

    def _ready(self):
        assert self.process.poll() is None, "it exited at the start"
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health/ready", verify=False).status_code == 200

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self):
        assert self.stop() == 0
        self.start()


class Redis(Program):
    """After `kill` and `start`, it is back at its last `save`."""

    def __init__(self, port, folder):
        flags = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", str(folder)]
        super().__init__(port, ["redis-server", *flags])
        self.url = f"redis://127.0.0.1:{port}"

    def _ready(self):
        assert self.process.poll() is None, "it exited at the start"
        return self._ask("ping") == "PONG"

    def save(self):
        assert self._ask("save") == "OK"

    def _ask(self, command):
        cli = ["redis-cli", "-h", "127.0.0.1", "-p", str(self.port), command]
        return subprocess.run(cli, capture_output=True, text=True, check=False).stdout.strip()


def gateway(port, data_dir, binary=BINARY, **flags):
    settings = {
        "listen": f"127.0.0.1:{port}",
        "data_dir": data_dir,
        "api_key": API_KEY,
        "jwt_secret": SECRET,
        "public_channels": "room*",
        "drain_delay": "0s",
        "drain_notice": "100ms",
        **flags,
    }
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    return Program(port, [binary, "serve", *arguments])


def nginx(port, folder, nodes):
    """Round robin with no health check and no retry: clients meet draining nodes and 502s."""
    servers = "".join(f"server 127.0.0.1:{node.port} max_fails=0;" for node in nodes)
    paths = "".join(
        f"{name}_temp_path {name};" for name in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    )
    (folder / "nginx.conf").write_text(
        f"""daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            {paths}
            access_log access.log;
            upstream nodes {{ {servers} }}
            server {{
                listen 127.0.0.1:{port};
                location / {{ proxy_pass http://nodes; proxy_next_upstream off; }}
            }}
        }}"""
    )
    return Program(port, ["nginx", "-p", str(folder), "-e", "stderr", "-c", "nginx.conf"])


class Link:
    """One relayed connection."""

    def __init__(self, port):
        self.port = port
        self.sent = b""
        self.answered = b""
        self.swallowed = False
        self.closed = False


class Relay:
    """Passes connections on to `target`.

    While `answering` is clear, the answers on connections made meanwhile are held back.
    While `asking` is clear, all requests are.
    The next `answers_to_lose` answers are dropped together with their connections.
    """

    def __init__(self, target):
        self.target = target
        self.links = []
        self.answers_to_lose = 0
        self.answering = threading.Event()
        self.answering.set()
        self.asking = threading.Event()
        self.asking.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(0.05)
        self._open = True
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def count(self, text):
        return sum(link.sent.count(text) for link in self.links)

    def close(self):
        self._open = False
        self.asking.set()
        self.answering.set()

    def _accept(self):
        with self._listener:
            while self._open:
                with suppress(TimeoutError):
                    client, _ = self._listener.accept()
                    threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        link = Link(self.target.port)
        held = not self.answering.is_set()
        self.links.append(link)
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", link.port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pass_requests, args=[link, client, server], daemon=True).start()
            with suppress(OSError):
                self._pass_answers(link, client, server, held)
            client.shutdown(socket.SHUT_RDWR)
        link.closed = True

    def _pass_requests(self, link, client, server):
        with suppress(OSError):
            while chunk := client.recv(65536):
                link.sent += chunk
                self.asking.wait(PATIENCE)
                server.sendall(chunk)
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)

    def _pass_answers(self, link, client, server, held):
        while chunk := server.recv(65536):
            link.answered += chunk
            if self.answers_to_lose:
                self.answers_to_lose -= 1
                return
            if held:
                self.answering.wait(PATIENCE)
            if not link.swallowed:
                client.sendall(chunk)
