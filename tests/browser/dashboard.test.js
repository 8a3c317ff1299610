// The dashboard in Chromium, on real nodes that share a Redis.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import { after, before, test } from "node:test";
import { Fleet } from "../../src/dashboard/fleet.js";
import {
  API_KEY,
  JWT_SECRET,
  listen,
  openPage,
  reservePort,
  startGateway,
  startRedis,
  stopAll,
  until,
} from "./harness/index.js";

after(stopAll);

let redis, own, other, page;
const policyViolations = [];

async function startNode() {
  const admin = `127.0.0.1:${await reservePort()}`;
  const settings = { "redis-url": redis.url, "admin-listen": admin, "drain-notice": "100ms" };
  return Object.assign(await startGateway(settings), { adminUrl: `http://${admin}/` });
}

const idOf = async (node) => (await node.logged("listening")).node;
const texts = (selector) => page.$$eval(selector, (found) => found.map((one) => one.textContent));

async function shows(selector, wanted) {
  const fits = (text) => (wanted instanceof RegExp ? wanted.test(text) : text === wanted);
  const what = async () => `${wanted} in ${selector}, which has ${JSON.stringify(await texts(selector))}`;
  await until(what, async () => (await texts(selector)).some(fits));
}

const nodeRows = () =>
  page.$$eval("#nodes tr", (rows) =>
    rows.map((row) =>
      ["id", "state", "connections"]
        .map((name) => row.querySelector(`[data-field=${name}]`).textContent)
        .join(" "),
    ),
  );

const showsNode = (row) =>
  until(
    async () => `the row "${row}" among ${await nodeRows()}`,
    async () => (await nodeRows()).includes(row),
  );

/** Opens a stream, and on its end one to the next node, as a client behind a load balancer would. */
async function subscribe(query, ...nodes) {
  for (const node of nodes) await (await fetch(`${node.url}/v1/sse?${query}`)).text().catch(() => {});
}

/** Keeps a node draining for as long as the socket is open. */
async function unfinishedPublish(node) {
  const socket = net.connect(node.port, "127.0.0.1");
  const headers = `Authorization: Bearer ${API_KEY}\r\nContent-Length: 9\r\nExpect: 100-continue`;
  socket.write(`POST /v1/publish HTTP/1.1\r\n${headers}\r\n\r\n`);
  await once(socket, "data");
  return socket;
}

async function enter(selector, text) {
  await page.$eval(selector, (input) => input.select());
  await page.keyboard.sendCharacter(text);
  await page.keyboard.press("Enter");
}

function tokenFor(sub) {
  const parts = [{ alg: "HS256" }, { sub, exp: Math.floor(Date.now() / 1000) + 600 }];
  const signed = parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
  return `${signed}.${createHmac("sha256", JWT_SECRET).update(signed).digest("base64url")}`;
}

/** A load balancer for the admin listeners. `pick` gives a request's node, or nothing for a 502. */
async function startBalancer(pick) {
  const server = http.createServer((request, response) => {
    const { method, headers, url } = request;
    const node = pick(request);
    if (!node) return response.writeHead(502).end();
    const forwarded = http.request(new URL(url, node.adminUrl), { method, headers }, (answer) =>
      answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
    );
    request.pipe(forwarded.on("error", () => response.destroy()));
  });
  await listen(server);
  return `http://127.0.0.1:${server.address().port}/`;
}

before(async () => {
  redis = await startRedis();
  [own, other] = await Promise.all([startNode(), startNode()]);
  page = await openPage("chromium", "about:blank");
  page.on(
    "console",
    (line) => /Content Security Policy/i.test(line.text()) && policyViolations.push(line.text()),
  );
  await page.setViewport({ width: 1280, height: 900 });
  await page.goto(own.adminUrl);
});

test("connections are seen to move from a draining node, and its report follows", async () => {
  const [ownId, otherId] = [await idOf(own), await idOf(other)];
  for (let count = 0; count < 3; count++) subscribe("channel=news", other, own);
  await showsNode(`${otherId} ready 3`);
  await showsNode(`${ownId} ready 0`);
  await shows("#summary", /^2 nodes · \d+\.\d+\.\d+$/);

  const request = await unfinishedPublish(other);
  const exited = other.stop();
  await showsNode(`${otherId} draining 0`);
  await showsNode(`${ownId} ready 3`);
  request.destroy();
  await showsNode(`${otherId} stopped –`);
  assert.equal(await exited, 0);
  await shows("#connections", "3");
  await shows("#drains tr", new RegExp(`${otherId}.*SIGTERM3.* of 25 sclean$`));
  assert.equal((await page.$$("#connections-chart .band")).length, 1);
  const chart = await (await page.$("#connections-chart")).boundingBox();
  await page.mouse.move(chart.x + chart.width - 1, chart.y + 100);
  await shows("#connections-chart .tip:not([hidden]) p", `${ownId}3`);
});

test("rates and gaps follow the traffic", async () => {
  await shows("#gaps strong", "0");
  const ticker = own.startTicker(["news"]);
  subscribe("channel=news&cursor=unreadable", own);
  await shows("#gaps strong", "1");
  await shows("#resumes strong", "1");
  await shows("#published strong", /[1-9]/);
  await shows("#delivered strong", /[1-9]/);
  await ticker.stop();
});

test("the inspector needs the key, and shows names and data as text", async () => {
  const channel = `<img src=x onerror="document.title='ran'">`;
  const data = "</span><script>document.title='ran'</script><b>bold</b>";
  await own.publish(channel, data, { event: "note" });
  subscribe(new URLSearchParams({ channel }), own);

  await enter("#key", "not-the-key");
  await page.waitForFunction(() => document.querySelector("#key").validationMessage.includes("wrong"));
  assert.ok(await page.$("#inspector[hidden]"));
  assert.deepEqual(await texts("#busiest li, #events li"), []);

  await enter("#key", API_KEY);
  await shows("#busiest code", channel);
  await page.click("#busiest li:first-child button");
  await shows("#events .data", JSON.stringify(data));
  await own.publish(channel, 2, { end: true });
  await shows("#channel-facts", /^at offset 2 · ended · public/);
  await shows("#events .offset", "2");
  assert.deepEqual(await texts("#events .offset, #events .tag"), ["2", "end", "1", "note"]);
  assert.equal(await page.$("#inspector :is(img, script, b)"), null);

  await enter("#channel", "a,b");
  await shows("#channel-facts", /may hold no/);
});

test("the inspector trims a name, can be paused, and starts afresh when the store loses the channel", async () => {
  for (const data of ["old 1", "old 2"]) await own.publish("log", data);
  await enter("#channel", " log ");
  await shows("#events .data", '"old 2"');

  await page.click("#pause");
  await own.publish("log", "old 3");
  // The inspector has had two more turns once it has asked for the busiest channels twice.
  for (let turn = 0; turn < 2; turn++)
    await page.waitForResponse((answer) => answer.url().includes("/channels?"));
  assert.deepEqual(await texts("#events .offset"), ["2", "1"]);
  await page.click("#pause");
  await shows("#events .data", '"old 3"');

  execFileSync("redis-cli", ["-u", redis.url, "DEL", "segue:v1:{log}:head", "segue:v1:{log}:log"]);
  await own.publish("log", "new 1");
  await shows("#events .data", '"new 1"');
  assert.deepEqual(await texts("#events .data"), ['"new 1"']);
});

test("a user's connections are looked up, and lead to their channels", async () => {
  const sub = "<b>ann</b>";
  await fetch(`${own.url}/v1/sse?channel=log&token=${tokenFor(sub)}`).then(
    (stream) => void stream.text().catch(() => {}),
  );
  await enter("#sub", "nobody");
  await shows("#user-facts", /^0 connections as of \d\d:\d\d:\d\d$/);
  await enter("#channel", "another");
  await enter("#sub", ` ${sub} `);
  await shows("#user-connections p", new RegExp(`^${await idOf(own)} · SSE · since`));
  await shows("#user-facts", /^1 connection as of [\d:]+$/);
  assert.deepEqual(await texts("#user-connections button"), ["logat 1"]);
  await page.click("#user-connections button");
  await shows("#events .data", '"new 1"');
});

test("the table of drains stays in its card, and its times have a date", async () => {
  await page.setViewport({ width: 1160, height: 900 });
  const overhang = (table) => table.offsetWidth - table.parentElement.querySelector("header").offsetWidth;
  assert.equal(await page.$eval(".drains", overhang), 0);
  await shows("#drains td:first-child", /^\d+ \p{L}+\b.*\d\d:\d\d:\d\d$/u);
});

test("nothing is wider than a phone", async () => {
  await page.setViewport({ width: 360, height: 740 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
  await page.setViewport({ width: 1280, height: 900 });
});

test("the page drains its own node when confirmed, and carries on with the successor", async () => {
  const [oldId, button] = [await idOf(own), "#nodes button:not([hidden])"];
  await page.click(button);
  await page.click("#confirm [autofocus]");
  assert.equal(await own.state(), "ready");

  await page.click(button);
  await page.click("#confirm-drain");
  assert.equal((await own.logged("shutdown_completed")).reason, "admin");
  await shows("#feed", "reconnecting");
  await shows("#no-drains:not([hidden])", /cannot be read/);
  assert.doesNotMatch((await nodeRows()).join(), /ready/);
  assert.deepEqual(await texts("#connections"), ["–"]);
  assert.ok(await page.$eval("#connections-chart", (chart) => getComputedStyle(chart).opacity < 0.5));
  await own.start();
  await showsNode(`${await idOf(own)} ready 0`);
  await shows("#drains tr", new RegExp(`${oldId}.*admin`));
  assert.ok(!(await nodeRows()).join().includes(oldId));

  await page.click("#lock");
  assert.equal(await page.$(`${button}, #inspector:not([hidden]), #user-connections li`), null);
});

test("Unlock tries again after the key could not be checked", async () => {
  let isUp = true;
  await page.goto(await startBalancer(() => isUp && own));
  isUp = false;
  await enter("#key", API_KEY);
  await page.waitForFunction(() => document.querySelector("#key").validationMessage.includes("could not"));
  isUp = true;
  await page.click("#unlock button");
  await page.waitForSelector("#inspector:not([hidden])");
});

test("behind a load balancer, Drain stops the node that the dialog names", async () => {
  await other.start();
  const id = await idOf(other);
  await page.goto(await startBalancer(({ method }) => (method === "POST" ? own : other)));
  await enter("#key", API_KEY);
  await showsNode(`${await idOf(own)} ready 0`);
  await until(
    "a button for each node",
    async () => (await page.$$("#nodes button:not([hidden])")).length === 2,
  );
  await page.click(`#nodes [data-node="${id}"] button`);
  await shows("#confirm-node", id);
  await page.click("#confirm-drain");
  assert.equal((await other.logged("shutdown_completed")).reason, "admin");
  assert.equal(await own.state(), "ready");
  await page.goto(own.adminUrl);
});

// Nodes stop reporting 20 s after the page is closed, which is too long to wait for. These are such reports.
test("what happened while nobody watched is neither counted as recent nor taken for silence", () => {
  const report = (node, seconds, gaps) => {
    const time = seconds * 1000;
    return { node, time, gaps, uptime_ms: time + 1e6, state: "ready", host: node, websockets: 0, streams: 0 };
  };
  const fleet = new Fleet();
  fleet.take({
    own: report("a", 200, 7),
    reports: [report("a", 10, 0), report("drained", 170, 0), report("killed", 170, 0)],
  });
  for (const seconds of [203, 206]) fleet.take({ own: report("a", seconds, 8), reports: [] });
  const [own, drained, killed] = fleet.nodes;
  assert.equal(own.rise(fleet.now - 60_000, "gaps"), 1);
  fleet.takeDrains([{ node: "drained" }]);
  assert.deepEqual([fleet.stateOf(drained), fleet.stateOf(killed)], ["stopped", "silent"]);
});

test("a node that is killed turns silent, and a lost store is named", async () => {
  await other.start();
  const id = await idOf(other);
  await showsNode(`${id} ready 0`);
  await other.stop("SIGKILL");
  await showsNode(`${id} silent –`);

  await redis.stop();
  await showsNode(`${await idOf(own)} no store 0`);
  await shows("#trouble", /cannot reach the store/);
  assert.deepEqual([...page.errors, ...policyViolations], []);
});
