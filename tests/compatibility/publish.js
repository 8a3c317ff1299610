// Usage: publish.js URL TOKEN
// Publishes one event as a client, which stores more fields than a backend's event has.
import assert from "node:assert/strict";
import { once } from "node:events";

const [url, token] = process.argv.slice(2);
const socket = new WebSocket(`${url.replace("http", "ws")}/v1/ws?token=${token}`);
await once(socket, "open");
const event = { channel: "room:clients", event: "said", data: "hello", idempotency_key: "mine" };
socket.send(JSON.stringify({ type: "publish", id: 1, ...event }));
const [answer] = await once(socket, "message");
assert.equal(JSON.parse(answer.data).type, "ok", answer.data);
socket.close();
