import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support", "tests.fuzz")

from tests.support.cluster import Postgres  # noqa: E402
from tests.support.gateway import Gateway  # noqa: E402
from tests.support.registry import Registry  # noqa: E402
from tests.support.servers import program  # noqa: E402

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


@pytest.fixture
def registry(wicket):
    program("npm")
    registry = Registry()
    wicket.cleanup.callback(registry.close)
    registry.publish_servers()
    registry.publish_dependency("1.0.0")
    wicket.env = {name: value for name, value in wicket.env.items() if not name.lower().startswith(("npm_", "uv_"))}
    wicket.env |= registry.environment(wicket.folder / "cache")
    return registry
