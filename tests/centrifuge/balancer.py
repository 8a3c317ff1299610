"""Stands for the load balancer and the network between the SDKs and the nodes."""

import random

import rig


class Balancer(rig.Relay):
    """Passes new connections on to `target`.

    While `is_down` is set, it drops them.
    While `cuts_after` is a range, it cuts each after some number of bytes in that range.
    """

    is_down = False
    cuts_after = None

    def upgrades(self):
        return self.count(b"GET /connection/websocket")

    def _serve(self, client):
        if self.is_down:
            client.close()
        else:
            super()._serve(client)

    def _pass_answers(self, link, client, server, held):
        left = random.choice(self.cuts_after) if self.cuts_after else float("inf")
        while left and (chunk := server.recv(min(left, 65536))):
            client.sendall(chunk)
            left -= len(chunk)
