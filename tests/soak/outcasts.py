"""Callers who have been blocked or removed, and who keep trying whatever else is going wrong."""

from contextlib import closing

from tests.support.gateway import key_of
from tests.support.hosts import STATELESS, RawHost


def keep_knocking(stage, ledger, random, ended, _part):
    while not ended.wait(0.02):
        knock(stage, ledger, random, random.choice([stage.outcasts[0], stage.outcasts[-1], *stage.outcasts]))


def knock(stage, ledger, random, caller):
    mark, server = ledger.new_mark(), random.choice(list(stage.puppets))
    ledger.forbidden[mark] = caller
    params = {"name": f"{server}__echo_write", "_meta": {"traceparent": f"00-{mark}-{'1' * 16}-01"}}
    with closing(RawHost(f"{stage.wicket.url}/mcp", key_of(caller), STATELESS, verify=False)) as host:
        response = host.request("tools/call", params)
    ledger.require("error" in response or response["result"].get("isError"), f"{caller} was served: {response}")
    ledger.count("calls by removed or blocked callers")
