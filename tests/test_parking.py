"""A race that lasts one turn of the event loop, too short to arrange from outside a gateway."""

import asyncio
from unittest.mock import Mock

import pytest

from gateway.pipeline.parking import Parking
from gateway.pipeline.refusal import Refusal
from gateway.pipeline.way_back import OpenQuestion


async def test_an_answer_that_comes_as_its_server_dies_gets_the_calls_own_failure():
    parking, context, way_back = Parking(Mock()), Mock(), Mock()
    way_back.relay.upstream.limits.answer = 60
    answer = asyncio.get_running_loop().create_future()

    async def ask_until_the_server_dies():
        way_back.open_questions["q"] = OpenQuestion("elicitation/create", {}, answer)
        way_back.asked.set_result(None)
        await asyncio.wait([answer])
        raise Refusal("unknown", "The server died.")

    waiting = await parking.begin(context, way_back, ask_until_the_server_dies())
    answer.cancel()
    with pytest.raises(Refusal, match="The server died"):
        await parking.resume(context, waiting.parked, {"q": {"action": "accept"}})
