"""An answer that is written token by token, and survives a reload of the page and a deploy of the gateway."""

import os
import re
import threading
import time
import uuid
from collections.abc import Iterator

from flask import Flask, redirect, render_template, request
from werkzeug import Response

from segue_client import Publisher, SegueError

SEGUE_URL = os.environ.get("SEGUE_URL", "http://127.0.0.1:8080")
segue = Publisher(SEGUE_URL, os.environ.get("SEGUE_API_KEY", "dev"), retry_for=120)
app = Flask(__name__, template_folder=".")


def generate(question: str) -> Iterator[str]:
    """Put your model's stream here."""
    text = (
        f"You asked: {question}\n\n"
        "I am no language model, but I am slow like one. Reload this page while I write, and the answer "
        "comes back and goes on. Restart the gateway, and I carry on from the very word where I was. "
        "Nothing is lost, and nothing is said twice."
    )
    for token in re.findall(r"\s*\S+", text):
        time.sleep(0.15)
        yield token


def write_answer(channel: str, question: str) -> None:
    """The worker. It never learns whether anybody is listening."""
    with segue.stream(channel) as stream:
        for token in generate(question):
            stream.write(token)


@app.post("/ask")
def ask() -> Response:
    # Whoever knows the name can read the answer. The notifications example shows private channels.
    answer_id = uuid.uuid4()
    channel, question = f"answer:{answer_id}", request.form["question"]
    # From its first event on, the answer can be told from an unknown one, and `end_after_idle` applies.
    segue.publish(channel, None, event="asked")
    threading.Thread(target=write_answer, args=[channel, question]).start()
    return redirect(f"/answers/{answer_id}", 303)


@app.get("/")
@app.get("/answers/<uuid:answer_id>")
def page(answer_id: uuid.UUID | None = None) -> tuple[str, int]:
    if answer_id and segue.head(f"answer:{answer_id}").offset == 0:
        return render_template("index.html", status="There is no such answer, or it is no longer kept."), 404
    stream = f"{SEGUE_URL}/v1/sse?channel=answer:{answer_id}&from=start" if answer_id else ""
    return render_template("index.html", stream=stream), 200


@app.errorhandler(SegueError)
def unavailable(error: SegueError) -> tuple[str, int]:
    app.logger.error("Segue failed: %s", error)
    status = "Answers are not available. Try again in a moment."
    return render_template("index.html", status=status, question=request.form.get("question", "")), 503
