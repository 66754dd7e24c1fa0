"""A server's locked and live definitions, side by side."""

import difflib
from itertools import zip_longest
from typing import Any

import msgspec

from gateway.catalog.drift import compare
from gateway.protocol.offer import Offer
from gateway.protocol.rawjson import encode_canonically, indented_lines
from gateway.sanitising.masking import mask

_MAX_DIFFS = 50
_MAX_DIFF_LINES = 2000


def drift_diffs(locked: Offer, live: Offer) -> list[dict[str, Any]]:
    diffs = []
    for change in [change for change in compare(locked, live) if change.is_drift][:_MAX_DIFFS]:
        if change.kind:
            sides = [_as_lines(offer.named(change.kind).get(change.name)) for offer in (locked, live)]
        else:
            sides = [(getattr(offer, change.what) or "").split("\n") for offer in (locked, live)]
        diffs.append({"change": mask(str(change)), "rows": _side_by_side(*(side[:_MAX_DIFF_LINES] for side in sides))})
    return diffs


def _as_lines(definition: Any) -> list[str]:
    return indented_lines(msgspec.Raw(encode_canonically(definition))) if definition else []


def _side_by_side(old: list[str], new: list[str]) -> list[dict[str, Any]]:
    return [
        {"locked": left and mask(left), "live": right and mask(right), "is_changed": tag != "equal"}
        for group in difflib.SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes(3)
        for tag, a, b, c, d in group
        for left, right in zip_longest(old[a:b], new[c:d])
    ]
