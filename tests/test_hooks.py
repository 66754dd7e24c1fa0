"""When the operator's hooks are constructed."""

from tests.support.gateway import reloaded

COUNTED = """
import asyncio
from gateway.hooks import Denied, Hook

class Counted(Hook):
    def __init__(self, name):
        asyncio.get_running_loop()
        if name == "broken":
            raise ValueError("no such name")
        self.name, self.calls = name, 0
        with open("constructed", "a") as file:
            print(name, file=file)

    async def before_call(self, call):
        self.calls += 1
        if call.arguments.get("ask") == self.name:
            raise Denied(f"call {self.calls}")
"""


def counted(*names):
    return [{"use": "mine:Counted", "options": {"name": name}} for name in names]


def test_a_hook_is_constructed_on_the_event_loop_and_again_only_when_its_entry_changes(wicket):
    (wicket.folder / "mine.py").write_text(COUNTED)
    host = wicket.serve({"p": wicket.puppet()}, hooks=counted("a")).host()
    assert "call 1" in host.refusal("p__echo", ask="a")

    reloaded(wicket)
    wicket.config["hooks"] = counted("b", "a")
    reloaded(wicket)
    assert "call 2" in host.refusal("p__echo", ask="a")

    wicket.config["hooks"] = counted("broken")
    reloaded(wicket, outcome="refused")
    assert "call 2" in host.refusal("p__echo", ask="b")
    assert (wicket.folder / "constructed").read_text().split() == ["a", "b"]
    assert "cannot load mine:Counted: ValueError: no such name" in wicket.run("check", status=1).stderr
    wicket.config["hooks"] = counted("c")
    wicket.save()
    wicket.run("check")
