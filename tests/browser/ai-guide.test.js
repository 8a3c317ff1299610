// The code of docs/ai-sdk.md on the packed library, and examples/ai-chat as its command runs it.
import assert from "node:assert/strict";
import { cpSync, readFileSync, readdirSync } from "node:fs";
import path from "node:path";
import { after, test } from "node:test";
import { build } from "esbuild";
import { launchExample, shows, submit, texts } from "./harness/apps.js";
import { saveFiles } from "./harness/guide.js";
import { API_KEY, JWT_SECRET, ROOT, openPage, startGateway, startProgram } from "./harness/index.js";
import { projectWithPackage, run } from "./harness/project.js";
import { accepts, stopAll, until } from "./harness/support.js";

const LIBRARIES = ["ai", "@ai-sdk/react", "react", "react-dom", "hono", "@hono/node-server"];

after(stopAll);

test("the guide's code type-checks in an empty project, resumes after a reload, and stops", async () => {
  const folder = await projectWithPackage([...LIBRARIES, "@types/node", "@types/react"]);
  saveFiles(readFileSync(path.join(ROOT, "docs/ai-sdk.md"), "utf8"), folder);
  cpSync(path.join(ROOT, "tests/browser/fixtures/guide"), folder, { recursive: true });
  cpSync(path.join(ROOT, "examples/tsconfig.json"), path.join(folder, "tsconfig.json"));
  await run(folder, path.join(ROOT, "node_modules/.bin/tsc"));
  const common = { absWorkingDir: folder, bundle: true, format: "esm", outdir: "out" };
  await build({ ...common, entryPoints: ["page.js"] });
  await build({ ...common, entryPoints: ["server.js"], packages: "external", platform: "node" });

  const gateway = await startGateway({ "public-channels": undefined });
  const server = await startProgram(process.execPath, ["out/server.js"], {
    cwd: folder,
    env: { SEGUE_URL: gateway.url, SEGUE_API_KEY: API_KEY, SEGUE_JWT_SECRET: JWT_SECRET },
  });
  const port = await server.waitFor("listening", () => server.lines.find(Number));
  const page = await openPage("chromium", `http://127.0.0.1:${port}`);
  await page.waitForSelector("input");
  await submit(page, { text: "Hello" });
  await shows(page, "p", ["Hello", "so far"]);
  await page.reload();
  await shows(page, "p", ["Hello", "so far"]);

  await page.click("button[type=button]");
  await server.waitFor("the stop", () => server.lines.includes("finished: stopped"));
  const { saved } = await page.evaluate(async () => (await fetch("/props")).json());
  assert.deepEqual([saved.answerId, saved.messages[1].parts.at(-1).text], [null, "so far"]);
  await shows(page, "p", ["Hello", "so far"]);
  assert.deepEqual(page.errors, []);
});

test("the example's answer survives a reload and a restart, is private, and leaves nothing behind", async () => {
  const example = await launchExample("ai-chat", { MOCK_WORD_MS: "25" });
  const page = await openPage("chromium", example.url);
  await page.waitForSelector("textarea");
  await page.type("textarea", "<b>Hi</b>\n");
  await page.waitForSelector(".tool");
  await Promise.all([page.reload(), example.restartGateway()]);
  await page.waitForSelector(".assistant .text");
  await page.waitForSelector("[aria-busy=false]");

  const model = readFileSync(path.join(ROOT, "examples/ai-chat/server/mock-model.ts"), "utf8");
  const [, answer] = model.match(/ANSWER = `([^`]+)`/);
  assert.deepEqual(await texts(page, ".text, .problem"), ["<b>Hi</b>", answer]);
  await page.type("textarea", "fail\n");
  await shows(page, ".problem p", ["The model could not finish this answer."]);
  const stranger = await openPage("chromium", page.url());
  await shows(stranger, ".text, .problem p", ["This chat belongs to somebody else."]);
  assert.deepEqual(page.errors, []);

  assert.equal(await example.stop("SIGINT"), 0);
  for (const port of example.ports) await until("the port to close", async () => !(await accepts(port)));
  assert.deepEqual(readdirSync(example.temp), []);
});
