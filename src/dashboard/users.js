// One user's connections, on every node.

import { call, hasKey } from "./api.js";
import { byId, clock, counted, dayAndClock, element, setText, whole } from "./dom.js";
import { watch } from "./inspector.js";

const [list, facts] = ["user-connections", "user-facts"].map(byId);
const TRANSPORTS = { websocket: "WebSocket", sse: "SSE" };

/** Counts the look-ups, so that a late answer can be recognised. */
let latest = 0;

function chip({ channel, offset }) {
  const button = element(
    "button",
    "",
    element("code", "", channel),
    element("span", "faint", `at ${whole(offset)}`),
  );
  button.addEventListener("click", () => watch(channel));
  return element("li", "", button);
}

function row({ node, transport, connected_at, channels }) {
  const about = ` · ${TRANSPORTS[transport] ?? transport} · since ${dayAndClock(connected_at)}`;
  const heading = element("p", "", element("code", "", node), element("span", "faint", about));
  return element("li", "", heading, element("ul", "chips", ...channels.map(chip)));
}

function clear(note) {
  list.replaceChildren();
  setText(facts, note);
  return ++latest;
}

byId("look-up").addEventListener("submit", async (event) => {
  event.preventDefault();
  const asked = clear("Asking the nodes…");
  const query = { sub: byId("sub").value.trim() };
  const answer = await call("connections", { query, withKey: true }).catch((error) => error);
  if (asked !== latest) return;
  if (answer instanceof Error)
    return setText(facts, answer.status ? answer.message : "The node does not answer.");
  const caveat = answer.complete ? "" : ", but not every node answered";
  // The rest of the page is live, and this answer is not.
  setText(facts, `${counted(answer.connections.length, "connection")} as of ${clock(Date.now())}${caveat}`);
  list.replaceChildren(...answer.connections.map(row));
});

/** Follows the key: without it, nothing that it gave access to stays on the page. */
export function showUsers() {
  byId("users-locked").hidden = hasKey();
  byId("users").hidden = !hasKey();
  if (hasKey()) return;
  byId("sub").value = "";
  clear("");
}
