"""The official suite: whatever passes against the fixture server directly must pass through the gateway."""

from functools import cache

import pytest

from tests.conformance.relay import relay
from tests.conformance.suite import REVISIONS, fixture_server, run_suite, unavailable
from tests.support.gateway import key_of
from tests.support.servers import need

SESSION, STATELESS = REVISIONS

# These fail directly too against a session-era server, and ask for what that era cannot say: a question's key,
# which capability is missing, the answer to a question not yet asked, and a task that the server starts unasked.
BEYOND_A_SESSION_SERVER = (
    "input-required-result-basic-elicitation",
    "server-stateless",
    "input-required-result-ignore-extra-params",
    "tasks-",
)


@cache
def directly(revision):
    with fixture_server("both") as url:
        return {name: outcome for name, outcome in run_suite(url, revision).items() if outcome.passed}


@pytest.mark.parametrize("era", ["both", "session", "stateless"])
@pytest.mark.parametrize("revision", REVISIONS)
def test_every_scenario_that_passes_directly_passes_through_the_gateway(wicket, era, revision):
    """A server held to one era is measured against one that speaks both, which is the harder bar."""
    need(unavailable())
    expected = directly(revision)
    assert len(expected) >= {SESSION: 33, STATELESS: 50}[revision]
    if (era, revision) == ("session", STATELESS):
        expected = {name: own for name, own in expected.items() if not name.startswith(BEYOND_A_SESSION_SERVER)}
    with fixture_server(era) as url:
        wicket.serve({"fixture": {"url": url, "prefix": "", "sampling": True, "roots": "host", "on_drift": "accept"}})
        with relay(f"{wicket.url}/mcp", key_of("admin")) as front:
            through = run_suite(front, revision, scenario_timeout=10)
    assert {name: through[name].failures for name in expected if not through[name].passed} == {}
    warned = {name for name, own in expected.items() if len(through[name].warnings) > len(own.warnings)}
    assert {name: through[name].warnings for name in warned} == {}
