// A subscriber on the npm package `centrifuge`. ../sdks.py says what it takes and prints.
import { createInterface } from "node:readline";
import WebSocket from "ws";

const [format, url, tokenUrl, channel] = process.argv.slice(2);
const isJson = format === "json";
const { Centrifuge } = await import(isJson ? "centrifuge" : "centrifuge/build/protobuf");
const encode = (value) => (isJson ? value : Buffer.from(JSON.stringify(value)));
const text = (data) => (isJson ? JSON.stringify(data) : Buffer.from(data).toString());

const client = new Centrifuge(url, {
  websocket: WebSocket,
  getToken: async () => (await fetch(tokenUrl)).text(),
  minReconnectDelay: 50,
  maxReconnectDelay: 200,
});
client.on("disconnected", ({ code }) => console.log(`stopped ${code}`));

const subscription = client.newSubscription(channel, { joinLeave: true });
subscription.on("subscribed", ({ wasRecovering, recovered }) => {
  console.log(`subscribed ${recovered ? "recovered" : wasRecovering ? "lost" : "new"}`);
});
subscription.on("unsubscribed", ({ code }) => console.log(`unsubscribed ${code}`));
subscription.on("publication", ({ data }) => console.log(`event ${text(data)}`));
subscription.on("join", ({ info }) => console.log(`join ${info.user}`));
subscription.on("leave", ({ info }) => console.log(`leave ${info.user}`));
subscription.subscribe();
client.connect();

for await (const line of createInterface({ input: process.stdin })) {
  await subscription.publish(encode(JSON.parse(line)));
  const { clients } = await subscription.presence();
  const users = Object.values(clients).map((info) => info.user);
  console.log(`members ${users.sort().join(" ")}`);
  const { publications } = await subscription.history({ limit: 2, reverse: true });
  console.log(`history ${publications.map(({ data }) => text(data)).join(" ")}`);
  await client.rpc("any", encode({})).catch(({ code }) => console.log(`refused ${code}`));
}
process.exit();
