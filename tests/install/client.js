// Usage: client.js URL [CURSOR]
// Without a cursor, it receives one event live, misses a second, and prints its cursor. With one, it resumes.
import assert from "node:assert/strict";
import { Segue } from "segue-client";
import { Publisher } from "segue-client/server";

const [url, cursor] = process.argv.slice(2);
const channel = "javascript";
const publisher = new Publisher(url, { apiKey: "dev" });
const subscription = new Segue(url).subscribe(channel, {
  cursor,
  signal: AbortSignal.timeout(60_000),
  onSubscribed: () => publisher.publish({ channel, data: cursor ? "after" : "live" }),
});

const expected = cursor ? ["missed", "after"] : ["live"];
const received = [];
for await (const { data } of subscription) {
  if (received.push(data) === expected.length) break;
}
assert.deepEqual(received, expected);

if (!cursor) {
  await publisher.publish({ channel, data: "missed" });
  console.log(subscription.cursor);
}
