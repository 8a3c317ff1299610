import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from nodes import HERE, STORES

FRESH = os.environ.get("SEGUE_RECORDING")


@pytest.fixture(
    params=[Path(FRESH)] if FRESH else [*(HERE / "releases").iterdir()], ids=lambda folder: folder.name
)
def recording(request):
    return request.param


@pytest.fixture(params=STORES, ids=lambda kind: kind.name)
def store(request):
    with ExitStack() as cleanup:
        yield request.param(cleanup)
