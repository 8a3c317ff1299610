// What every helper needs: waiting, ports, child processes, and stopping all of it again.
import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import net from "node:net";
import { tmpdir } from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../../..", import.meta.url));

/** Polls until `check` returns something truthy, and returns that. `what` may be a function. */
export async function until(what, check, timeoutMs = 60_000) {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    const result = await check();
    if (result) return result;
    if (performance.now() > deadline) {
      throw new Error(`Gave up waiting for ${typeof what === "function" ? await what() : what}`);
    }
    await sleep(50);
  }
}

const stops = new Set();

/** Hands `stop` to `stopAll`. Returns a function that runs it early, and at most once. */
export function onStop(stop) {
  let stopping;
  const stopOnce = () => (stopping ??= Promise.resolve(stop()).finally(() => stops.delete(stopOnce)));
  stops.add(stopOnce);
  return stopOnce;
}

/** Stops whatever the helpers have started, newest first. A test file passes it to `after`. */
export async function stopAll() {
  for (const stop of [...stops].reverse()) await stop();
}

const children = new Set();
const folders = [];

// For a test file that dies before its `after` hook.
process.on("exit", () => {
  for (const child of children) child.kill("SIGKILL");
  for (const folder of folders) rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
});
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

/** A folder that is removed when the process exits. */
export function tempDir() {
  folders.push(mkdtempSync(path.join(tmpdir(), "segue-test-")));
  return folders.at(-1);
}

/** Starts a program. `lines` collects its output; `stop(signal)` resolves to its exit code. */
export async function startProgram(command, args, { env, cwd, detached, stdin = "ignore" } = {}) {
  const PATH = `${process.env.PATH}:/usr/sbin:/sbin`;
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("SEGUE_"));
  const child = spawn(command, args, {
    cwd,
    detached,
    env: { ...Object.fromEntries(inherited), PATH, ...env },
    stdio: [stdin, "pipe", "pipe"],
  });
  await once(child, "spawn");
  children.add(child);

  const lines = [];
  for (const input of [child.stdout, child.stderr])
    createInterface({ input }).on("line", (line) => lines.push(line));
  const exited = once(child, "close").then(([code]) => (children.delete(child), code));
  const stop = (signal = "SIGTERM") => (child.kill(signal), exited);
  onStop(() => stop("SIGKILL"));

  /** Like `until`, but fails at once, and with the program's output, if it exits. */
  const waitFor = (what, check) =>
    until(
      () => `${what}. ${command} wrote:\n${lines.join("\n")}`,
      async () => {
        const running = children.has(child);
        const result = await check();
        if (!result && !running) throw new Error(`${command} exited before ${what}:\n${lines.join("\n")}`);
        return result;
      },
    );
  return { pid: child.pid, stdin: child.stdin, lines, exited, stop, waitFor };
}

/** Makes a `net` or `http` server listen on loopback. Returns its port, URL and `stop`. */
export async function listen(server) {
  const sockets = new Set();
  server.on("connection", (socket) => sockets.add(socket.on("close", () => sockets.delete(socket))));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  const stop = onStop(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return { port, url: `http://127.0.0.1:${port}`, stop };
}

export function accepts(port) {
  return new Promise((resolve) => {
    const socket = net.connect(port, "127.0.0.1", () => (socket.destroy(), resolve(true)));
    socket.on("error", () => resolve(false));
  });
}

function tryListen(port) {
  return new Promise((resolve) => {
    const server = net.createServer().unref();
    server.on("error", () => resolve(undefined)).listen(port, "127.0.0.1", () => resolve(server));
  });
}

// Below the ephemeral range, so that no outgoing connection takes a port while its node restarts.
const FIRST_PORT = 20_000;
const PORTS = 3_000;

/** A port that stays ours while nothing listens on it: other test processes see its twin taken. */
export async function reservePort() {
  for (let tries = 0; tries < 100; tries++) {
    const port = FIRST_PORT + randomInt(PORTS);
    const probe = (await tryListen(port + PORTS)) && (await tryListen(port));
    if (!probe) continue;
    await once(probe.close(), "close");
    return port;
  }
  throw new Error(`No free port from ${FIRST_PORT} on`);
}
