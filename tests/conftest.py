import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support", "tests.fuzz")

from tests.support.cluster import Postgres  # noqa: E402
from tests.support.gateway import Gateway  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def wicket(tmp_path):
    gateway = Gateway(tmp_path)
    yield gateway
    gateway.close()


@pytest.fixture(scope="module")
def module_wicket(tmp_path_factory):
    """For tests that can share one gateway."""
    gateway = Gateway(tmp_path_factory.mktemp("gateway"))
    yield gateway
    gateway.close()


@pytest.fixture(scope="module")
def postgres():
    server = Postgres()
    yield server
    server.close()
