"""A race that lasts one turn of the event loop, and so cannot be staged between processes."""

import asyncio

import pytest

from gateway.upstreams.listening import Listening


@pytest.mark.parametrize("turns", range(4))
async def test_a_host_that_leaves_just_as_its_subscription_is_acknowledged_is_let_go(turns):
    asked = asyncio.Event()

    async def request(*_):
        asked.set()
        await asyncio.Future()

    async def listen():
        await listening.listen_for({"toolsListChanged": True})
        await asyncio.Future()

    listening = Listening(request, lambda: None, lambda: None)
    host = asyncio.create_task(listen())
    await asked.wait()
    listening.acknowledged()
    for _ in range(turns):
        await asyncio.sleep(0)
    host.cancel()
    await asyncio.wait([host], timeout=5)
    assert host.cancelled()
    await listening.stop()
