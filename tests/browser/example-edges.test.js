// What the examples do when things go wrong, in Chromium. People copy them, so that must be right too.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { after, describe, it } from "node:test";
import { shows, startApp, submit, texts } from "./harness/apps.js";
import { configFile } from "./harness/gateway.js";
import { ROOT, openPage, range, startGateway, startRelay, stopAll, tempDir, until } from "./harness/index.js";

after(stopAll);

/** A gateway with the example's own settings, in which `edit` can shorten a wait. */
function gatewayFor(example, edit = (toml) => toml) {
  const config = configFile(edit(readFileSync(path.join(ROOT, "examples", example, "segue.toml"), "utf8")));
  return startGateway({ config, "public-channels": undefined, "drain-notice": "100ms" });
}

const LONG_WORD = "w".repeat(150);

const valueOf = (page, name) => page.$eval(`[name=${name}]`, ({ value }) => value);
const says = (page, selector, pattern) =>
  until(`${pattern} in ${selector}`, async () => pattern.test((await texts(page, selector)).join()));

describe("examples", { concurrency: true }, () => {
  it("the guestbook takes no second entry while one waits, and keeps one that fails", async () => {
    const gateway = await gatewayFor("htmx");
    const relay = await startRelay(gateway);
    const page = await openPage("chromium", (await startApp("examples/htmx/guestbook.py", relay)).url);
    relay.hold();
    await page.type("[name=text]", "first\n");
    await page.type("[name=text]", "second\n");
    assert.equal(await valueOf(page, "text"), "first");
    await says(page, "#status", /Signing/);
    relay.release();
    await shows(page, "#status, li", ["", "first"]);

    await gateway.publish("guestbook", "", { end: true });
    await page.type("[name=text]", "refused\n");
    await says(page, "#status", /not available/);
    assert.equal(await valueOf(page, "text"), "refused");
    assert.deepEqual(page.errors, []);
  });

  it("a page says so when the gateway refuses its application", async () => {
    const app = await startApp("examples/htmx/guestbook.py", await startGateway(), {
      SEGUE_API_KEY: "wrong",
    });
    const response = await fetch(app.url);
    assert.deepEqual([response.status, /not available/.test(await response.text())], [503, true]);
  });

  for (const [example, file, fields] of [
    ["htmx", "guestbook.py", { text: LONG_WORD }],
    ["llm-answer", "answers.py", { question: LONG_WORD }],
    ["notifications", "notifications.py", { to: "1", text: LONG_WORD }],
  ]) {
    it(`the ${example} page fits a phone, and says so while it has no connection`, async () => {
      const gateway = await gatewayFor(example);
      const relay = await startRelay(gateway);
      const ALLOWANCE = path.join(tempDir(), "allowance");
      writeFileSync(ALLOWANCE, "...");
      const app = await (example === "llm-answer"
        ? startApp("tests/browser/paced_answers.py", relay, { ALLOWANCE, PYTHONPATH: "examples/llm-answer" })
        : startApp(`examples/${example}/${file}`, relay));
      const page = await openPage("chromium", app.url);
      await page.setViewport({ width: 360, height: 740 });
      await Promise.all([example === "llm-answer" && page.waitForNavigation(), submit(page, fields)]);
      await says(page, "li, #answer", new RegExp(LONG_WORD));
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);

      await gateway.stop();
      await shows(page, "#connection", ["Reconnecting…"]);
      await gateway.start();
      await shows(page, "#connection", [""]);
    });
  }

  it("a question that cannot be asked stays in its box", async () => {
    const app = await startApp("examples/llm-answer/answers.py", await startGateway(), {
      SEGUE_API_KEY: "wrong",
    });
    const page = await openPage("chromium", app.url);
    await Promise.all([page.waitForNavigation(), submit(page, { question: 'Why "me"?' })]);
    assert.equal(await valueOf(page, "question"), 'Why "me"?');
    await says(page, "#status", /not available/);
  });

  describe("notifications", { concurrency: true }, () => {
    const started = gatewayFor("notifications").then(async (gateway) => {
      const relay = await startRelay(gateway);
      return { gateway, relay, app: await startApp("examples/notifications/notifications.py", relay) };
    });

    it("from before a first visit arrive, and a second click sends nothing more", async () => {
      const { gateway, relay, app } = await started;
      await gateway.publish("user:new", { from: "1", text: "welcome" });
      const page = await openPage("chromium", `${app.url}/?user=new`);
      await shows(page, "li", ["1: welcome"]);

      relay.hold();
      await submit(page, { to: "new", text: "once" });
      await page.click("button");
      relay.release();
      await shows(page, "#status, li", ["Sent to new.", "1: welcome", "new: once"]);
      await page.click("button");
      await submit(page, { to: "a,b*", text: "odd" });
      await says(page, "#status", /A user's name has/);
      assert.equal((await gateway.head("user:new")).offset, 2);
    });

    it("tell of no loss when the gateway has only forgotten the user's place", async () => {
      const { gateway, app } = await started;
      const page = await openPage("chromium", `${app.url}/token`);
      // A place in another store is as unknown as one past `cursor_ttl`.
      const { cursor } = await (await startGateway()).publish("user:back", "seen");
      await page.evaluate((cursor) => localStorage.setItem("cursor:back", cursor), cursor);
      await gateway.publish("user:back", { from: "1", text: "hello" });
      await page.goto(`${app.url}/?user=back`);
      await shows(page, "li", ["Showing the notifications of the last 7 days.", "1: hello"]);
    });

    it("refuse an odd name with its cause", async () => {
      const { app } = await started;
      for (const user of ["a*", "a,b", "\n", "x".repeat(300), ""]) {
        const response = await fetch(`${app.url}/?${new URLSearchParams({ user })}`);
        assert.deepEqual([response.status, /A user's name has/.test(await response.text())], [400, true]);
      }
    });
  });

  it("an answer whose worker died says so, and so does an unknown one", async () => {
    const gateway = await gatewayFor("llm-answer", (toml) =>
      toml.replace(/(?<=end_after_idle = ).*/, '"3s"'),
    );
    const ALLOWANCE = path.join(tempDir(), "allowance");
    writeFileSync(ALLOWANCE, ".".repeat(1000));
    const env = { ALLOWANCE, PYTHONPATH: "examples/llm-answer" };
    const app = await startApp("tests/browser/paced_answers.py", gateway, env);
    const page = await openPage("chromium", `${app.url}/answers/${crypto.randomUUID()}`);
    await shows(page, "#status", ["There is no such answer, or it is no longer kept."]);

    writeFileSync(ALLOWANCE, "..");
    await Promise.all([page.waitForNavigation(), submit(page, { question: "Why?" })]);
    await shows(page, "#answer", ["You asked:"]);
    await app.stop("SIGKILL");
    await shows(page, "#answer, #status", ["You asked:", "The answer broke off: its worker went silent."]);
  });

  it("the shared page leaves a reader where they scrolled, and warns before it drops messages", async () => {
    const gateway = await gatewayFor("shared-page");
    const say = (...numbers) =>
      gateway.call(
        "/v1/publish",
        numbers.map((number) => ({ channel: "room:lobby", data: { text: `${number}` } })),
      );
    await say(...range(40));
    const page = await openPage(
      "chromium",
      (await startApp("examples/shared-page/shared_page.py", gateway)).url,
    );
    const hiddenBelow = () =>
      page.$eval("#messages", (list) => list.scrollHeight - list.scrollTop - list.clientHeight);
    await says(page, "#messages .text", /,40$/);
    assert.ok((await hiddenBelow()) < 2);
    await page.$eval("#messages", (list) => (list.scrollTop = 0));
    await say(41);
    await says(page, "#messages .text", /,41$/);
    assert.equal(await page.$eval("#messages", (list) => list.scrollTop), 0);

    const warns = () => page.evaluate(() => !dispatchEvent(new Event("beforeunload", { cancelable: true })));
    await gateway.stop();
    await submit(page, { text: "waiting" });
    assert.equal(await warns(), true);
    await gateway.start();
    await shows(page, "#messages .own .text", ["waiting"]);
    await shows(page, "#unsent li", []);
    assert.deepEqual([await warns(), (await hiddenBelow()) < 2], [false, true]);
  });
});
