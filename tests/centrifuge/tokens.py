"""The application's route from which an SDK fetches its token."""

import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import rig
from segue_client import sign_token


class Tokens:
    """`GET /USER` gives a token.

    `lifetimes` has the seconds for each of a user's tokens in turn. The last also serves for all later ones.
    While `repeats` is set, a user gets the same token as the last time.
    """

    def __init__(self):
        self.lifetimes = [3600]
        self.issued = Counter()
        self._latest = {}
        self.repeats = False
        issue = self._issue

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                token = issue(self.path.removeprefix("/")).encode()
                self.send_response(200)
                self.send_header("Content-Length", str(len(token)))
                self.end_headers()
                self.wfile.write(token)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02]).start()

    def _issue(self, user):
        if not self.repeats:
            lifetime = self.lifetimes[min(self.issued[user], len(self.lifetimes) - 1)]
            self._latest[user] = sign_token(rig.SECRET, user, subscribe="*", publish="*", expires_in=lifetime)
        self.issued[user] += 1
        return self._latest[user]

    def close(self):
        self._server.shutdown()
        self._server.server_close()
