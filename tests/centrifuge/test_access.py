"""Each SDK fetches a new token when that helps, and stops when it does not."""

import time
from concurrent.futures import ThreadPoolExecutor

import rig
from sdks import assert_printed, wait_for
from segue_client import Publisher


def test_a_token_is_renewed_when_it_has_expired_and_before_it_does(
    tokens, start_node, start_balancer, start_sdks
):
    tokens.lifetimes = [-5, 4, 4, 3600]
    node = start_node(heartbeat="1s")
    balancer = start_balancer(node)
    sdks = start_sdks(balancer)
    wait_for(sdks, "subscribed new")
    upgrades = balancer.upgrades()

    # By the time of the fourth token, the second has expired.
    rig.until(lambda: all(tokens.issued[sdk.name] == 4 for sdk in sdks))
    with Publisher(node.url, rig.API_KEY) as backend:
        backend.publish("news", 1)
    assert_printed(sdks, ["subscribed new", "event 1"])
    assert balancer.upgrades() == upgrades


def test_a_token_that_expires_during_an_absence_is_renewed(tokens, start_node, start_balancer, start_sdks):
    tokens.lifetimes = [4]
    old, new = start_node(), start_node()
    balancer = start_balancer(old)
    sdks = start_sdks(balancer)
    wait_for(sdks, "subscribed new")

    balancer.is_down = True
    old.kill()
    with Publisher(new.url, rig.API_KEY) as backend:
        backend.publish("news", 1)
    time.sleep(tokens.lifetimes[0])
    balancer.target, balancer.is_down = new, False
    assert_printed(sdks, ["subscribed new", "subscribed recovered", "event 1"])


def test_a_revoked_user_stays_out_and_does_not_try_again(tokens, start_node, start_balancer, start_sdks):
    node = start_node()
    balancer = start_balancer(node)
    sdks = start_sdks(balancer)
    wait_for(sdks, "subscribed new")

    with Publisher(node.url, rig.API_KEY) as backend, ThreadPoolExecutor(len(sdks)) as pool:
        list(pool.map(backend.disconnect, [sdk.name for sdk in sdks]))
        wait_for(sdks, "stopped 3503")
        tokens.repeats = True
        restarted = start_sdks(balancer)
        wait_for(restarted, "stopped 101")
        backend.publish("news", 1)

    # An SDK that went on trying would have done so five times by then.
    time.sleep(1)
    assert balancer.upgrades() == 2 * len(sdks)
    assert_printed(sdks, ["subscribed new", "stopped 3503"])
    assert_printed(restarted, ["stopped 101"])
