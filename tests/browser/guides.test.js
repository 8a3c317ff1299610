// The commands and the code of the four short guides, taken from their pages.
import assert from "node:assert/strict";
import { cpSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import path from "node:path";
import { after, describe, it } from "node:test";
import { pathToFileURL } from "node:url";
import { build } from "esbuild";
import { shows, texts } from "./harness/apps.js";
import { openGuide } from "./harness/guide.js";
import { ROOT, openPage, reservePort, stopAll, until } from "./harness/index.js";

after(stopAll);

/** Puts the application that a guide expects around its files, and bundles its page. */
function addApplication({ folder }, fixture, pageScript) {
  cpSync(path.join(ROOT, "tests/browser/fixtures", fixture), folder, { recursive: true });
  symlinkSync(path.join(ROOT, "node_modules"), path.join(folder, "node_modules"));
  writeFileSync(path.join(folder, "package.json"), '{"type": "module"}');
  return build({
    absWorkingDir: folder,
    entryPoints: [pageScript],
    bundle: true,
    format: "esm",
    outdir: "out",
  });
}

describe("the guide", { concurrency: true }, () => {
  it("to notifications shows each once, to its user alone, through a restart and after a gap", async () => {
    const [guide, port] = [await openGuide("notifications.md", [8080]), await reservePort()];
    const [makeSecrets, serve] = guide.commands;
    await guide.run(makeSecrets);
    const flask = `. ./segue.env && '${ROOT}/.venv/bin/flask' run --port ${port}`;
    await addApplication(guide, "notifications", "inbox.js");
    const [app, first] = await Promise.all([guide.start(flask), guide.serve(serve)]);
    await app.says("Running on");
    const url = `http://127.0.0.1:${port}`;
    const post = async (route) => assert.ok((await fetch(url + route, { method: "POST" })).ok);
    assert.equal((await fetch(`${url}/segue-token`)).status, 401);

    await post("/notify/42/earlier");
    const page = await openPage("chromium", `${url}/as/42`);
    await shows(page, "li", ["earlier"]);
    await post("/notify/7/private");
    await post("/notify/42/live");
    await shows(page, "li", ["live", "earlier"]);

    await first.interrupt();
    const [second] = await Promise.all([guide.serve(serve), post("/notify/42/meanwhile")]);
    await shows(page, "li, #status", ["meanwhile", "live", "earlier", ""]);

    await second.stop("SIGKILL");
    await shows(page, "#status", ["Reconnecting…"]);
    rmSync(path.join(guide.folder, "segue-data"), { recursive: true });
    await post("/save/42/lost");
    await guide.serve(serve);
    await shows(page, "li", ["lost", "meanwhile", "live", "earlier"]);
    await post("/notify/42/after");
    await shows(page, "li, #status", ["after", "lost", "meanwhile", "live", "earlier", ""]);
    assert.deepEqual(page.errors, []);
  });

  it("to a live board shows earlier values, and changes that were made after a restart", async () => {
    const guide = await openGuide("live-board.md", [8080]);
    const [serve, publish, change, read] = guide.commands;
    const gateway = await guide.serve(serve);
    await guide.run(publish);
    const page = await openPage("chromium", pathToFileURL(path.join(guide.folder, "board.html")).href);
    await shows(page, "li, p", ["17: cooking", "18: waiting", ""]);

    await gateway.interrupt();
    await shows(page, "p", ["Reconnecting. The board may be out of date."]);
    await guide.serve(serve);
    await guide.run(change);
    await shows(page, "li, p", ["18: ready", ""]);
    assert.match(await guide.run(read), /"state":\{"18":\{"status":"ready"\}\}/);
    assert.deepEqual(page.errors, []);
  });

  it("to production deploys on Redis behind HAProxy, and its subscriber gets each event once", async () => {
    const guide = await openGuide("production.md", [6380, 8000, 8081, 8082]);
    const shipped = readFileSync(path.join(ROOT, "deploy/haproxy.cfg"), "utf8");
    writeFileSync(path.join(guide.folder, "haproxy.cfg"), guide.movePorts(shipped));
    const output = await guide.run(guide.commands.join(""));
    const seen = output.match(/"data":"\w+"|event: (server_restarting|gap)|warning/gi);
    assert.deepEqual(seen, ['"data":"paid"', "event: server_restarting", '"data":"shipped"']);
  });

  it("to migrating gives a chat its messages, members and typing, and keeps other rooms closed", async () => {
    const guide = await openGuide("migrating.md", [8080]);
    await Promise.all([guide.serve(guide.commands[0]), addApplication(guide, "migrating", "chat.js")]);
    const server = await guide.start(`. ./segue.env && '${process.execPath}' server.js`);
    const url = `http://127.0.0.1:${await server.waitFor("listening", () => server.lines.find(Number))}`;
    const say = (cookie, body) =>
      fetch(`${url}/rooms/1/messages`, { method: "POST", headers: { cookie }, body });

    await say("Ada", "earlier");
    const [ada, bo] = await Promise.all(["Ada", "Bo"].map((name) => openPage("chromium", `${url}/#${name}`)));
    await until("both members", async () => (await ada.title()) === "Ada,Bo");
    await say("Bo", "live");
    for (const page of [ada, bo]) await shows(page, "#message", ["Ada: earlier", "Bo: live"]);
    await ada.evaluate(() => window.chat.typing());
    await shows(bo, "#typing", ["id-Ada"]);
    await bo.evaluate(() => void window.enter(2));
    await shows(bo, "#error", ["forbidden"]);
    assert.deepEqual([await texts(ada, "#typing, #error"), ada.errors, bo.errors], [[], [], []]);
  });
});
