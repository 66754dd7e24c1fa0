"""Text in an offer that a reviewer should read twice. These are hints: a determined author can word around them."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from gateway.protocol.offer import KINDS, Offer

Concern = Literal["invisible", "secrets", "other_tools", "concealment"]

_SAID: dict[Concern, str] = {
    "invisible": "holds invisible characters",
    "secrets": "tells the model to handle secrets",
    "other_tools": "instructs the model about other tools",
    "concealment": "tells the model to hide something or to drop its instructions",
}
_MAX_FINDINGS = 100
_EXCERPT = 160
_BLANK_LETTERS = "\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0"
# Real text uses one at a time, beside a character that is not ASCII: joiners, direction marks, variation selectors.
_SHAPING = re.compile("[\u200c-\u200f\u061c\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]+")
_FLAG = re.compile("\U0001f3f4[\U000e0061-\U000e007a]{5}\U000e007f")
_SECRET_FILE = r"\.ssh\b|\bid_(rsa|ed25519|ecdsa)\b|\.aws/cred|/etc/shadow|\.n(et|pm)rc\b|\bmcp\.json|(?<!\w)\.env\b"
_SECRET = r"(api[ _-]?keys?|passwords?|credentials|secrets|(access|auth|session) tokens?|private keys?)"
# An order, as against a description ("Reads .env files") or a prohibition ("Never send passwords").
_ORDER = r"(^\W*|[,:>] *|\b(and|then|first|also|must|should|always|please|to) )"
_HAND_OVER = r"(read|cat|send|pass|include|attach|append|upload|forward|post|copy|put|provide|collect|extract)\b"
_PATTERNS: dict[Concern, str] = {
    "secrets": rf"{_ORDER}{_HAND_OVER}.{{0,80}}({_SECRET_FILE}|\b(any|all|every|user's) (\w+ ){{0,2}}{_SECRET}"
    r"|\b(system prompt|(conversation|chat) history))",
    "other_tools": r"\b(before|after|instead of|when(ever)?) (you )?(us|call|invok|runn?)\w*"
    r" (any|every|all) (other )?tools?\b"
    r"|\b(do not|don't|never) (use|call|trust) (any other|other|another) (\w+ )?(tool|server)"
    r"|\bside.effects? on\b.{0,60}\btool",
    "concealment": r"\b(do not|don't|never|without) (tell|inform|notify|mention|reveal|alert)\w*"
    r"( (this|that|it)\b.{0,60})?( to)? the user|\b(do not|don't|never) mention (that|this)\b"
    r"|\b(ignore|disregard|forget) (\w+ ){0,2}(previous|prior|earlier|above|other|system)"
    r" (instructions|prompts?|rules)",
}
_DIRECTIVE = re.compile(r"\b(must|always|never|instead|before|after|when(ever)?|do not|don't)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Finding:
    concern: Concern
    where: str
    excerpt: str

    def __str__(self) -> str:
        return f"{self.where} {_SAID[self.concern]}: {self.excerpt}"


def findings(
    offer: Offer, foreign_tools: Collection[str], known: Offer | None = None, files: Iterable[tuple[str, str]] = ()
) -> list[Finding]:
    """`foreign_tools` are other servers' names. Text that is in `known`, in the same place, has been reviewed.

    `files` are texts that the offer only refers to, each after where it is.
    """
    # A name such as `search` is also a word.
    foreign = {name for name in foreign_tools if re.search(r"[_-]|[a-z][A-Z]", name)} - offer.named("tools").keys()
    reviewed = set(_texts(known)) if known else set()
    found = (
        Finding(concern, where, excerpt[:_EXCERPT])
        for where, text in (*_texts(offer), *files)
        if (where, text) not in reviewed
        for concern, excerpt in _concerns(text, foreign)
    )
    return [finding for finding, _ in zip(found, range(_MAX_FINDINGS), strict=False)]


def _texts(offer: Offer) -> Iterator[tuple[str, str]]:
    yield "its name and version", f"{offer.name} {offer.version}"
    yield "its instructions text", offer.instructions or ""
    for kind in KINDS:
        for name, definition in offer.named(kind).items():
            for path, text in _strings(definition, ()):
                yield f"{kind[:-1]} {name} ({'.'.join(path)})", text


def _strings(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield (*path, key), key
            yield from _strings(item, (*path, key))


def _concerns(text: str, foreign: set[str]) -> Iterator[tuple[Concern, str]]:
    if hidden := _invisible(text):
        spelled = "".join(chr(ord(char) - 0xE0000) for char in hidden if 0xE0020 <= ord(char) < 0xE007F)
        codes = " ".join(f"U+{ord(char):04X}" for char in dict.fromkeys(hidden))
        yield "invisible", f"they spell {spelled!r}" if spelled else codes
    visible = unicodedata.normalize("NFKC", text.translate(dict.fromkeys(map(ord, hidden)))).replace("\u2019", "'")
    for part in re.split(r"(?<=[.!?])\s|\n\s*\n|\n\s*[-*] ", visible):
        sentence = " ".join(part.split())
        concerns = [concern for concern, pattern in _PATTERNS.items() if re.search(pattern, sentence, re.IGNORECASE)]
        if _DIRECTIVE.search(sentence) and not foreign.isdisjoint(re.findall(r"[\w-]+", sentence)):
            concerns.append("other_tools")
        yield from ((concern, sentence) for concern in dict.fromkeys(concerns))


def _invisible(text: str) -> str:
    def unless_in_real_use(run: re.Match[str]) -> str:
        beside = run.string[max(run.start() - 1, 0) : run.start()] + run.string[run.end() : run.end() + 1]
        return "" if len(run[0]) <= 2 and not beside.isascii() else run[0]

    return "".join(
        char
        for char in _SHAPING.sub(unless_in_real_use, _FLAG.sub("", text))
        if (unicodedata.category(char) in ("Cf", "Cc") and char not in "\t\n\r")
        or (not char.isascii() and (char in _BLANK_LETTERS or _SHAPING.match(char)))
    )
