const inbox = document.getElementById("inbox");
const connection = document.getElementById("connection");
const { user, segueUrl } = inbox.dataset;
const storageKey = `cursor:${user}`;

const GAP_NOTES = {
  trimmed: "Some notifications are no longer kept.",
  // The gateway no longer knows the place, so it cannot tell whether anything was missed.
  reset: "Showing the notifications of the last 7 days.",
};

// Stored, so that the next visit starts where this one stopped.
let cursor = localStorage.getItem(storageKey);

function show(text) {
  inbox.append(Object.assign(document.createElement("li"), { textContent: text }));
}

async function connect() {
  const response = await fetch(`/token?${new URLSearchParams({ user })}`);
  if (!response.ok) throw new Error(`/token answered ${response.status}`);
  const { token } = await response.json();
  // A first visit has no cursor, and gets all that was sent before it.
  const start = cursor ? { cursor } : { from: "start" };
  const query = new URLSearchParams({ channel: `user:${user}`, token, ...start });
  const source = new EventSource(`${segueUrl}/v1/sse?${query}`);
  const on = (type, handle) =>
    source.addEventListener(type, (message) => {
      handle(JSON.parse(message.data));
      cursor = message.lastEventId;
      localStorage.setItem(storageKey, cursor);
    });

  on("subscribed", () => (connection.textContent = ""));
  on("message", ({ data }) => show(`${data.from}: ${data.text}`));
  on("gap", ({ reason }) => show(GAP_NOTES[reason]));

  // The browser would come back with the old URL, whose token may have expired.
  source.onerror = () => {
    source.close();
    reconnect();
  };
}

function reconnect() {
  connection.textContent = "Reconnecting…";
  setTimeout(() => connect().catch(reconnect), 500 + Math.random() * 2000);
}

connect().catch(reconnect);
