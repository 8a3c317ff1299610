const answer = document.getElementById("answer");
const status = document.getElementById("status");
const connection = document.getElementById("connection");

// The URL says from=start, so a reloaded page gets the whole answer again.
function follow(cursor) {
  const source = new EventSource(answer.dataset.stream + (cursor ? `&cursor=${cursor}` : ""));
  const finish = (text) => () => {
    source.close();
    status.textContent = text;
  };

  source.onopen = () => (connection.textContent = "");
  source.onmessage = (message) => {
    cursor = message.lastEventId;
    answer.append(JSON.parse(message.data).data);
  };
  source.addEventListener("done", finish("Done."));
  source.addEventListener("failed", finish("The answer broke off."));
  source.addEventListener("segue.idle", finish("The answer broke off: its worker went silent."));
  source.addEventListener("gap", finish("This answer is no longer kept."));

  // The browser resumes by itself after a deploy or a crash, but gives up on a proxy's 502.
  source.onerror = () => {
    connection.textContent = "Reconnecting…";
    if (source.readyState === EventSource.CLOSED) setTimeout(follow, 1000 + Math.random() * 2000, cursor);
  };
}

if (answer.dataset.stream) follow();
