from contextlib import ExitStack, closing

import pytest

import rig
from balancer import Balancer
from sdks import NAMES, Sdk
from tokens import Tokens


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def redis(cleanup, tmp_path):
    return rig.started(rig.Redis(rig.reserve_port(cleanup), tmp_path), cleanup)


@pytest.fixture
def start_node(cleanup, tmp_path, redis):
    def start(port=None, **flags):
        port = port or rig.reserve_port(cleanup)
        node = rig.gateway(port, tmp_path / str(port), centrifuge="true", redis_url=redis.url, **flags)
        return rig.started(node, cleanup)

    return start


@pytest.fixture
def start_balancer(cleanup):
    return lambda target: cleanup.enter_context(closing(Balancer(target)))


@pytest.fixture
def tokens(cleanup):
    return cleanup.enter_context(closing(Tokens()))


@pytest.fixture
def start_sdks(cleanup, tokens):
    """All SDKs go through a test together, since most of its time is spent waiting."""
    return lambda front, channel="news": [
        cleanup.enter_context(closing(Sdk(name, front.url, tokens.url, channel))) for name in NAMES
    ]
