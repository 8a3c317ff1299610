// A page of the manual, followed in an empty folder.
import assert from "node:assert/strict";
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import path from "node:path";
import { BINARY } from "./gateway.js";
import { ROOT, onStop, reservePort, startProgram, tempDir } from "./support.js";

/** Saves each block of code whose first line is a comment with a file's name. */
export function saveFiles(markdown, folder) {
  const blocks = markdown.matchAll(/^```\w+\n(?:\/\/|#|<!--) (\S+\.\w+)(?: -->)?\n([^]*?)^```/gm);
  for (const [, file, code] of blocks) {
    mkdirSync(path.dirname(path.join(folder, file)), { recursive: true });
    writeFileSync(path.join(folder, file), code);
  }
}

/** The page's files and its `sh` blocks, as written, except that each of `ports` becomes a free one. */
export async function openGuide(name, ports) {
  const [folder, bin] = [tempDir(), tempDir()];
  const moved = {};
  for (const port of ports) moved[port] = await reservePort();
  const movePorts = (text) => text.replace(/\b\d{4}\b/g, (port) => moved[port] ?? port);
  const markdown = movePorts(readFileSync(path.join(ROOT, "docs", name), "utf8"));
  saveFiles(markdown, folder);
  symlinkSync(path.resolve(BINARY), path.join(bin, "segue"));

  const env = { PATH: `${bin}:${process.env.PATH}:/usr/sbin:/sbin`, SEGUE_ADMIN_LISTEN: "127.0.0.1:0" };
  if (moved[8080]) env.SEGUE_LISTEN = `127.0.0.1:${moved[8080]}`;

  /** Runs a script as a terminal's job would run. `interrupt` is Ctrl-C, which reaches all of its processes. */
  async function start(script) {
    const shell = await startProgram("bash", ["-ec", script], { cwd: folder, env, detached: true });
    const signal = (name) => {
      try {
        process.kill(-shell.pid, name);
      } catch (error) {
        if (error.code !== "ESRCH") throw error;
      }
      return shell.exited;
    };
    onStop(() => signal("SIGKILL"));
    const says = (text) => shell.waitFor(text, () => shell.lines.some((line) => line.includes(text)));
    return { ...shell, says, interrupt: () => signal("SIGINT") };
  }

  /** Resolves to the script's output. */
  async function run(script) {
    const shell = await start(`${script}\necho; echo Done.`);
    await shell.says("Done.");
    assert.equal(await shell.exited, 0);
    return shell.lines.join("\n");
  }

  async function serve(script) {
    const gateway = await start(script);
    await gateway.says('"event":"ready"');
    return gateway;
  }

  const commands = [...markdown.matchAll(/^```sh\n([^]*?)^```/gm)].map(([, script]) => script);
  return { folder, commands, movePorts, start, run, serve };
}
