import pytest

from bids_wmclass.bids.simulated import embedded_phantom
from bids_wmclass.simulate.head import make_head


@pytest.fixture(scope="session")
def phantom():
    return embedded_phantom()


@pytest.fixture(scope="session")
def head(phantom):
    return make_head(phantom, seed=1)
