"""What belongs in a server's entry although a survey did not list it."""

from collections.abc import Callable, Iterable, Iterator

import msgspec

from gateway.protocol.offer import Offer
from gateway.protocol.rawjson import decode_exactly
from gateway.store.drift import Difference
from gateway.upstreams.listing import filled_from


def completed(live: Offer, locked: Offer | None, seen: Iterable[Difference], is_named: Callable[[str], bool]) -> Offer:
    """Adds what is locked of lists that were read only in part, and the tools that appear only during use.

    `seen` is the drift that gateways have seen. A late tool stays locked until a person names it, as `is_named` says.
    """
    if locked is None:
        return live
    before = locked.named("tools")
    late = {name: before[name] for name in locked.late_tools or () if name in before and not is_named(name)}
    for item in seen:
        # What a server shows to one caller alone may hold that caller's data.
        if (
            item.kind == "tools"
            and not item.seen_by
            and (item.name not in before or item.name in (locked.late_tools or ()))
        ):
            late[item.name] = decode_exactly(item.live)
    names = sorted(late.keys() - live.named("tools").keys())
    return filled_from(locked, msgspec.structs.replace(live.adding("tools", late), late_tools=names or msgspec.UNSET))


def notes_on(offer: Offer) -> Iterator[str]:
    for kind, problem in (offer.unread or {}).items():
        yield f"not all its {kind} could be listed ({problem}). Any others stay locked, and are refused until listed"
    if offer.late_tools:
        yield f"not listed now, but seen by a gateway during use: {', '.join(offer.late_tools)}"
