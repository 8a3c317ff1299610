from contextlib import ExitStack, closing

import pytest

import rig
from segue_client import AsyncPublisher, Publisher


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_gateway(cleanup, tmp_path):
    """The gateways of one test share a store, as the nodes of a cluster do."""
    return lambda **flags: rig.started(
        rig.gateway(rig.reserve_port(cleanup), tmp_path / "data", **flags), cleanup
    )


@pytest.fixture
def start_nginx(cleanup, tmp_path):
    return lambda *nodes: rig.started(rig.nginx(rig.reserve_port(cleanup), tmp_path, nodes), cleanup)


@pytest.fixture
def redis(cleanup, tmp_path):
    return rig.started(rig.Redis(rig.reserve_port(cleanup), tmp_path), cleanup)


@pytest.fixture
def start_relay(cleanup):
    return lambda target: cleanup.enter_context(closing(rig.Relay(target)))


@pytest.fixture
def gateway(start_gateway):
    return start_gateway()


@pytest.fixture
def relay(start_relay, gateway):
    return start_relay(gateway)


@pytest.fixture
def publisher(gateway):
    with Publisher(gateway.url, rig.API_KEY) as publisher:
        yield publisher


@pytest.fixture
async def async_publisher(gateway):
    async with AsyncPublisher(gateway.url, rig.API_KEY) as publisher:
        yield publisher
