"""Masking what the gateway stores or shows: records, logs, spans, webhooks, approvals, status and commands' output.

A process serves one configuration at a time, and text is logged from everywhere in it. So, like logging, this is set
up once for the process, with `use_masker`. Until then, only the well-known formats of credentials are masked.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any

from gateway.config.sanitise import Sanitise
from gateway.config.secrets import Secrets, marker
from gateway.protocol.rawjson import decode, encode
from gateway.sanitising.private_keys import KEY_MATERIAL, PRIVATE_KEY
from gateway.sanitising.sanitiser import Sanitiser

# The gateway makes these itself, and records are found and joined by them. A caller's name can be an email address.
_OWN_FIELDS = frozenset(
    (
        *("type", "time", "mac", "chain", "previous", "key_id", "config", "call", "session", "trace_id", "event"),
        *("caller", "for_caller", "persona", "approver", "blocked_by", "owner", "server", "endpoint", "tool"),
        *("method", "class", "tool_class", "decision", "rule", "outcome", "state", "kind", "id", "approval"),
        *("args_digest", "changed_digest"),
    )
)
# No record is written back over a file, so there a weak secret is masked after any of these too.
_NAME_OF_A_SECRET = "[A-Za-z_-]{0,20}(?i:password|passwd|pwd|secret|token)"
# Enough to see the whole of a secret that a cut would go through.
_PAST_THE_CUT = 16 * 1024
_REMEMBERED = 1024


class Masker:
    """Masks what results have masked, and secrets and credentials even where results keep them.

    Invisible characters stay, as they are evidence, and are spelled out wherever they are shown.
    """

    def __init__(self, settings: Sanitise, secrets: Secrets) -> None:
        self._settings = settings.model_copy(update={"secrets": True, "credentials": True, "invisible": False})
        self._secrets = secrets
        self.are_clean = lru_cache(_REMEMBERED)(self._are_clean)

    @cached_property
    def everything(self) -> Sanitiser:
        if not self._settings.personal and not self._settings.patterns:
            return self.only_secrets
        return Sanitiser(self._settings, self._secrets, _NAME_OF_A_SECRET)

    @cached_property
    def for_approvers(self) -> Sanitiser:
        return Sanitiser(self._settings, self._secrets, _NAME_OF_A_SECRET, by_line=True)

    @cached_property
    def only_secrets(self) -> Sanitiser:
        return Sanitiser(Sanitise(invisible=False), self._secrets, _NAME_OF_A_SECRET)

    def _are_clean(self, *texts: str | None) -> bool:
        data = encode(texts)
        return self.everything.clean_json(data) is data


_masker = Masker(Sanitise(), Secrets())


def use_masker(masker: Masker) -> None:
    global _masker
    _masker = masker


def mask(text: str) -> str:
    return _masker.everything.clean_text(text)


def mask_secrets(text: str) -> str:
    """For the gateway's own sentences, which may have to name a caller or an owner by their email address."""
    return _masker.only_secrets.clean_text(text)


def mask_and_cut(text: str, limit: int) -> str:
    """Masked first, as half a secret is not recognised."""
    return mask(text[: limit + _PAST_THE_CUT])[:limit]


def cut(text: str, limit: int) -> str:
    """For text that is masked later, when it is stored or shown. Text that fits costs nothing."""
    return text if len(text) <= limit else mask_and_cut(text, limit)


def mask_json(data: bytes) -> bytes:
    return _masker.everything.clean_json(data)


def mask_for_approval(arguments: bytes) -> bytes:
    """One marker for a whole private key would also hide what a caller wrote between its lines."""
    return _masker.for_approvers.clean_json(arguments)


def are_clean(*texts: str | None) -> bool:
    """For short texts that most calls repeat, so the latest answers are remembered."""
    return _masker.are_clean(*texts)


def mask_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Every value but the gateway's own names and ids. A field that is new to this module is masked."""
    # Outside a request, `name` is that of a caller, server or tool that an operator acted on.
    is_of_a_request = "method" in record or "upstream_name" in record
    names = [name for name in record if name not in _OWN_FIELDS and (name != "name" or is_of_a_request)]
    data = encode([[record[name]] for name in names])
    if (masked := mask_json(data)) is data:
        return dict(record)
    return {**record, **{name: value for name, (value,) in zip(names, decode(masked), strict=True)}}


class LineMasker:
    """Masks a stream's lines as they arrive, though a private key may come a line at a time."""

    _LABEL = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]*PRIVATE KEY")
    # More than the longest key has, so that a BEGIN line which has no END does not hide things for ever.
    _MOST_LINES = 256

    def __init__(self) -> None:
        self._lines_left = 0

    def masked(self, lines: Iterable[str]) -> list[str]:
        """Lines that arrive together are read together."""
        return mask("\n".join(map(self._outside_a_key, lines))).split("\n")

    def _outside_a_key(self, line: str) -> str:
        if edges := self._LABEL.findall(line):
            self._lines_left = self._MOST_LINES if edges[-1] == "BEGIN" else 0
        elif self._lines_left:
            self._lines_left -= 1
            return KEY_MATERIAL.sub(marker(PRIVATE_KEY), line)
        return line
