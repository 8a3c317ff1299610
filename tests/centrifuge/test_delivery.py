"""Each SDK gets every event once and in order, or is told that it did not."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import rig
from sdks import assert_printed, wait_for
from segue_client import Message, Publisher, Receipt


def publish(front, numbers):
    with Publisher(front.url, rig.API_KEY) as publisher:
        for start in range(0, len(numbers), 500):
            receipts = publisher.publish_many(Message("news", n) for n in numbers[start : start + 500])
            assert all(isinstance(receipt, Receipt) for receipt in receipts)


def events(numbers):
    return [f"event {number}" for number in numbers]


@contextmanager
def ticker(front):
    """Publishes 1, 2, 3… in the background, and gives the growing list of them."""
    numbers, stop = [], threading.Event()

    def run():
        with Publisher(front.url, rig.API_KEY) as publisher:
            while not stop.wait(0.005):
                publisher.publish("news", len(numbers) + 1)
                numbers.append(len(numbers) + 1)

    with ThreadPoolExecutor() as pool:
        running = pool.submit(run)
        try:
            yield numbers
        finally:
            stop.set()
        running.result()


def assert_complete(sdks, numbers, at_least_recoveries):
    for sdk in sdks:
        sdk.wait_for(f"event {numbers[-1]}")
        assert [int(data) for data in sdk.printed("event")] == list(numbers), sdk
        first, *later = sdk.printed("subscribed")
        assert (first, set(later)) == ("new", {"recovered"}), sdk
        assert len(later) >= at_least_recoveries, sdk


def test_a_rolling_deploy_and_a_killed_node_lose_and_repeat_nothing(start_node, start_balancer, start_sdks):
    node = start_node()
    balancer = start_balancer(node)
    sdks = start_sdks(balancer)
    wait_for(sdks, "subscribed new")

    with ticker(balancer) as numbers:
        for moves, is_killed in enumerate([False, False, True, False, True], start=1):
            old, node = node, start_node()
            balancer.target = node
            if is_killed:
                old.kill()
            else:
                assert old.stop() == 0
            wait_for(sdks, "subscribed recovered", moves)
            wait_for(sdks, f"event {len(numbers) + 10}")
    assert_complete(sdks, numbers, at_least_recoveries=5)


def test_an_absence_of_5000_events_is_made_up_though_the_network_cuts_the_backlog(
    start_node, start_balancer, start_sdks
):
    old, new = start_node(), start_node()
    balancer = start_balancer(old)
    sdks = start_sdks(balancer)
    wait_for(sdks, "subscribed new")
    publish(old, [1])
    wait_for(sdks, "event 1")

    balancer.is_down = True
    old.kill()
    publish(new, range(2, 5002))
    # The backlog is 130 kB in protobuf and 380 kB in JSON. Nearly every cut falls inside a frame.
    balancer.target, balancer.cuts_after, balancer.is_down = new, range(20_000, 50_000), False
    assert_complete(sdks, range(1, 5002), at_least_recoveries=2)


def test_a_trim_and_an_erasure_fail_the_recovery(start_node, start_balancer, start_sdks):
    node, other = start_node(retain_events=5), start_node(retain_events=5)
    balancer = start_balancer(node)
    sdks = start_sdks(balancer)
    wait_for(sdks, "subscribed new")
    publish(node, [1])
    wait_for(sdks, "event 1")

    with Publisher(other.url, rig.API_KEY) as backend:
        balancer.is_down = True
        node.restart()
        publish(other, range(2, 1001))
        oldest_kept = backend.history("news").frames[1].data
        balancer.is_down = False
        lines = ["subscribed new", "event 1", "subscribed lost", *events(range(oldest_kept, 1001))]
        assert_printed(sdks, lines)

        balancer.is_down = True
        node.restart()
        publish(other, [1001])
        backend.erase("news")
        publish(other, [1002])
        balancer.is_down = False
        assert_printed(sdks, [*lines, "subscribed lost", "event 1002"])


def test_a_rollback_fails_the_recovery_of_a_connected_and_of_an_absent_sdk(
    redis, start_node, start_balancer, start_sdks
):
    node, other = start_node(), start_node()
    balancer = start_balancer(node)
    sdks = start_sdks(balancer)
    wait_for(sdks, "subscribed new")
    publish(node, [1])
    redis.save()
    publish(node, [2, 3])
    wait_for(sdks, "event 3")

    # The new events get the offsets of those that were lost, and one more.
    redis.kill()
    redis.start()
    publish(other, [4, 5, 6])
    lines = ["subscribed new", *events([1, 2, 3]), "subscribed lost", *events([4, 5, 6])]
    assert_printed(sdks, lines)
    assert balancer.upgrades() == len(sdks)

    balancer.is_down = True
    node.kill()
    redis.kill()
    redis.start()
    publish(other, [7, 8, 9, 10])
    balancer.target, balancer.is_down = other, False
    assert_printed(sdks, [*lines, "subscribed lost", *events([7, 8, 9, 10])])


def test_an_upgrade_in_place_goes_unnoticed(tmp_path_factory, start_node, start_sdks):
    upgrade_socket = tmp_path_factory.mktemp("run") / "upgrade"
    old = start_node(upgrade_socket=upgrade_socket)
    sdks = start_sdks(old)
    wait_for(sdks, "subscribed new")

    with ticker(old) as numbers:
        wait_for(sdks, "event 10")
        start_node(old.port, upgrade_socket=upgrade_socket)
        assert old.process.wait(rig.PATIENCE) == 0
        wait_for(sdks, f"event {len(numbers) + 10}")
    assert_printed(sdks, ["subscribed new", *events(numbers)])
