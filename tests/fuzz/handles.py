"""Names, paths and seals: short text on which access depends."""

import re
from functools import cache
from pathlib import Path

from gateway.catalog.names import exposed_names
from gateway.config.expressions import path_under
from gateway.pipeline.seals import RoundState, Seals, TaskOrigin
from gateway.protocol.errors import RpcError
from gateway.store.state import StateDirectory
from tests.fuzz.target import target, texts


@target(("ada", "bob", "task.1é", "p.dGFzaw.00", "\x05"))
def seals(data):
    """What is sealed comes back for its own caller, and no edit of it means anything else."""
    caller, other, inner, forged, place = texts(data, 5)
    keeper = _seals(Path.cwd())

    def spliced(token):
        cut = sum(place.encode()) % len(token)
        return token[:cut] + forged + token[cut + len(forged) :]

    task_id = keeper.task_id(caller, task := TaskOrigin("p", place, inner))
    assert keeper.task_of(caller, task_id) == task
    assert other == caller or keeper.task_of(other, task_id) is None
    for attempt in {forged, spliced(task_id)} - {task_id}:
        assert keeper.task_of(caller, attempt) is None

    state = RoundState([caller, None], 2.0**40, "call", 1, "owner", {inner: "method"}, inner)
    token = keeper.seal(state)
    assert keeper.unseal(token, [caller, None]) == state
    assert keeper.peek(forged) is None
    assert keeper.peek(spliced(token)) in (None, state)
    try:
        keeper.unseal(token, [other, None])
    except RpcError:
        assert other != caller
    else:
        assert other == caller


@target("a.b\na_b\né\n\n" + "x" * 60)
def tool_names(data):
    names = set(data.decode(errors="replace").split("\n"))
    exposed = exposed_names("p", sorted(names), 20)
    assert all(re.fullmatch(r"p__[A-Za-z0-9_-]{0,17}", name) for name in exposed.values())
    assert exposed == exposed_names("p", sorted(names, reverse=True), 20)
    assert all(exposed[name] == f"p__{name}" for name in names if re.fullmatch(r"[A-Za-z0-9_-]{0,17}", name))


@target("/srv/docs/a/../b", "//srv/./docs", "/srv/docs2", "/srv/docs/a\\..\\..\\b", "C:\\srv\\docs")
def paths(data):
    """A path is under a folder only if walking it, with either kind of separator, ends there."""
    (path,) = texts(data, 1)
    try:
        is_under = path_under(path, "/srv/docs")
    except ValueError:
        return
    if "\\" not in path:
        assert is_under == (path.startswith("/") and _walked(path)[:2] == ["srv", "docs"])
    elif is_under:
        assert _walked(path.replace("\\", "/"))[:2] == ["srv", "docs"]


def _walked(path):
    steps = []
    for step in path.split("/"):
        if step == "..":
            steps = steps[:-1]
        elif step not in ("", "."):
            steps.append(step)
    return steps


@cache
def _seals(folder):
    return Seals(StateDirectory(folder / "sealed"))
