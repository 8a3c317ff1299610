// The table of nodes and the table of drains.

import { hasKey } from "./api.js";
import { byId, counted, dayAndClock, duration, element, rate, setText, whole } from "./dom.js";

/** Rows are kept from one drawing to the next, so that their bars glide. */
let rows = new Map();

function newRow(node) {
  const row = byId("node-row").content.firstElementChild.cloneNode(true);
  row.className = node.colour;
  row.dataset.node = node.id;
  const fields = [...row.querySelectorAll("[data-field]")].map((field) => [field.dataset.field, field]);
  return { row, ...Object.fromEntries(fields) };
}

/** `deliveryRate` gives a node's deliveries a second. */
export function showNodes(fleet, deliveryRate) {
  const nodes = fleet.listed;
  const busiest = Math.max(1, ...nodes.flatMap((node) => node.reports.map((report) => report.connections)));
  rows = new Map(nodes.map((node) => [node.id, rows.get(node.id) ?? newRow(node)]));

  for (const node of nodes) {
    const [cells, { latest }, running] = [rows.get(node.id), node, fleet.isRunning(node)];
    const state = fleet.stateOf(node);
    const shown = state === "ready" && !latest.store_up ? "no store" : state;
    const figures = {
      connections: whole(latest.connections),
      delivered: rate(deliveryRate(node) ?? 0),
      channels: whole(latest.channels),
      uptime: duration(Math.max(1000, Math.round(latest.uptime_ms / 1000) * 1000)),
    };
    for (const [name, text] of Object.entries(figures)) setText(cells[name], running ? text : "–");
    const names = { id: node.id, place: node.place, version: latest.version, state: shown };
    for (const [name, text] of Object.entries(names)) setText(cells[name], text);
    cells.state.dataset.state = shown;
    cells.row.classList.toggle("gone", !running);
    cells.bar.style.width = `${running ? (100 * latest.connections) / busiest : 0}%`;
    cells.drain.hidden = !(hasKey() && state === "ready");
    cells.own.hidden = node.id !== fleet.ownId || !running;
  }

  const [body, wanted] = [byId("nodes"), [...rows.values()].map(({ row }) => row)];
  const isSame = body.rows.length === wanted.length && wanted.every((row, at) => body.rows[at] === row);
  if (!isSame) body.replaceChildren(...wanted);
}

function outcome(drain) {
  const losses = [
    drain.connections_passed !== undefined &&
      `upgrade: ${counted(drain.connections_passed, "connection")} passed`,
    drain.requests_aborted && `${counted(drain.requests_aborted, "request")} aborted`,
    drain.connections_terminated && `${counted(drain.connections_terminated, "straggler")} cut`,
    drain.jobs_requeued && `${counted(drain.jobs_requeued, "job")} requeued`,
  ];
  const word = drain.forced ? "forced" : drain.resource_close_failures ? "failed" : "clean";
  const pill = element("span", "pill", word);
  pill.dataset.state = word;
  return [pill, element("span", "losses faint", losses.filter(Boolean).join(", "))];
}

let shownDrains;

function showDrainsNote(note) {
  setText(byId("no-drains"), note);
  byId("no-drains").hidden = !note;
}

/** Without `drains`, the reports could not be read. Those that are shown stay. */
export function showDrains(drains) {
  if (!drains) return showDrainsNote("The reports of shutdowns cannot be read just now.");
  showDrainsNote(drains.length > 0 ? "" : "No node has shut down in the last 24 hours.");
  const ids = drains.map((drain) => drain.node).join();
  if (ids === shownDrains) return;
  shownDrains = ids;
  const row = (drain) =>
    element(
      "tr",
      "",
      element("td", "faint", dayAndClock(drain.time)),
      element(
        "td",
        "",
        element("code", "", drain.node),
        element("span", "faint optional", ` ${drain.version}`),
      ),
      element("td", "optional faint", drain.reason),
      element("td", "number", whole(drain.connections_at_start)),
      element(
        "td",
        "number",
        duration(drain.duration_ms),
        element("span", "faint optional", ` of ${duration(drain.deadline_ms)}`),
      ),
      element("td", "", ...outcome(drain)),
    );
  byId("drains").replaceChildren(...drains.map(row));
}
