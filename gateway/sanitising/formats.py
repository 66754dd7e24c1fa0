"""The shapes of credentials and personal data."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from gateway.config.secrets import in_any_url_encoding
from gateway.protocol.regex import Regex, compile_linear
from gateway.sanitising.private_keys import KEY_CLUE, LABELLED_KEY, PRIVATE_KEY, key_bodies
from gateway.sanitising.spans import Span


@dataclass(frozen=True)
class Format:
    kind: str
    # A pattern found in every match, made only of the prefilter's plain characters. Empty if none is known.
    clue: str
    pattern: str
    is_real: Callable[[str], bool] = bool
    # The group that is replaced.
    group: int = 0

    @cached_property
    def regex(self) -> Regex:
        """Compiled on first use, as most processes never see a credential."""
        return compile_linear(self.pattern)

    def find(self, text: str) -> Iterator[Span]:
        for match in self.regex.finditer(text):
            if self.is_real(match[self.group]):
                start, end = match.span(self.group)
                yield Span(start, end, self.kind)


_PLACEHOLDER = re.compile(
    # The last is how the claims of the sample token in most JWT manuals begin.
    r"example|placeholder|your[-_]|x{6}|0{10}|eyJzdWIiOiIxMjM0NTY3ODkw",
    re.IGNORECASE,
)
# A token may also follow an underscore, a URL escape or a terminal's colour code.
_TOKEN_START = r"(?:\b|_|%[0-9A-Fa-f]{2}|\[[0-9;]{0,12}m)"


def _is_not_a_placeholder(token: str) -> bool:
    return not _PLACEHOLDER.search(token)


def _looks_issued(token: str) -> bool:
    """For prefixes that identifiers have too."""
    body = token[token.index("_") :]
    return _is_not_a_placeholder(token) and body not in (body.lower(), body.upper())


def _is_outside_a_signed_url(key_id: str) -> bool:
    return key_id.isalnum() and _is_not_a_placeholder(key_id)


def _token(kind: str, prefix: str, rest: str, is_real: Callable[[str], bool] = _is_not_a_placeholder) -> Format:
    token = f"(?:{prefix}){rest}"
    # The prefix alone would raise the alarm on `npm_config` or `ASIA`. Boundaries mean nothing in escaped text.
    return Format(kind, token.replace(r"\b", ""), f"{_TOKEN_START}({token})", is_real, group=1)


class _KeyBody(Format):
    """The lines of a private key, told from other base64 by what they decode to or by a label next to them."""

    def find(self, text: str) -> Iterator[Span]:
        return (Span(start, end, self.kind) for start, end in key_bodies(text))


# What stands between a name and its value in code, settings and tables: signs and white space, and in some a type
# (`: str =`), a prompt's default (`[None]:`), a scheme or the word `value`.
_SIGNS = r"""[\s"'`:=>?,|()\[\]{}*&\\-]"""
_ASSIGNMENT = rf"{_SIGNS}{{1,80}}(?:(?:[sS]tr|[sS]tring|None|[vV]alue|default|Bearer|Basic){_SIGNS}{{1,40}})?"

AWS_SECRET_NAME = "(?i:secret[ _.-]?access[ _.-]?key|aws[_.-]?secret(?:[_.-]?key)?)"
AWS_KEY_ID = "(?:AKIA|ASIA)[A-Z2-7]{16}"
_WORDS = re.compile(r"(?:[A-Z]?[a-z]++|/)+")


def _looks_like_an_aws_secret(value: str) -> bool:
    """A commit's hash, a path or a long identifier can have 40 characters too."""
    return _is_not_a_placeholder(value) and value not in (value.lower(), value.upper()) and not _WORDS.fullmatch(value)


def after_its_name(kind: str, name: str, value: str) -> Format:
    """`name` is a pattern. The value is a whole word, so a longer one that starts alike is left alone."""
    return Format(kind, name, rf"(?:^|\W){name}{_ASSIGNMENT}({in_any_url_encoding(value)})(?:[^\w-]|$)", group=1)


CREDENTIALS = (
    Format(PRIVATE_KEY, "-----BEGIN", LABELLED_KEY),
    _KeyBody(PRIVATE_KEY, KEY_CLUE, KEY_CLUE),
    Format(
        "aws-secret-key",
        f"{AWS_SECRET_NAME}|{AWS_KEY_ID}",
        # In a downloaded CSV file, it follows its key's id.
        rf"(?:{AWS_SECRET_NAME}|{AWS_KEY_ID}){_ASSIGNMENT}([A-Za-z0-9+/]{{40}})(?:[^A-Za-z0-9+/]|$)",
        _looks_like_an_aws_secret,
        group=1,
    ),
    Format(
        "jwt",
        r"\.eyJ",
        _TOKEN_START + r"(eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,})",
        _is_not_a_placeholder,
        group=1,
    ),
    Format(
        "openai-key",
        "T3BlbkFJ",
        _TOKEN_START + r"(sk-[\w-]{20,}T3BlbkFJ[\w-]{20,})",
        _is_not_a_placeholder,
        group=1,
    ),
    _token(
        "aws-key-id", "AKIA|ASIA", r"[A-Z2-7]{16}(?:/\d{8}/|%2F\d{8}|&(?:Expires|Sig)|\b)", _is_outside_a_signed_url
    ),
    _token("anthropic-key", "sk-ant-", r"[a-z]{3,8}\d\d-[\w-]{80,}"),
    _token("github-token", "gh[pousr]_", "[A-Za-z0-9]{36,}"),
    _token("github-token", "github_pat_", "[A-Za-z0-9]{22}_[A-Za-z0-9]{59,}"),
    _token("gitlab-token", "gl(?:pat|ptt|rt|dt)-", r"[\w-]{20,}(?:\.[0-9a-z]{2}\.[0-9a-z]{9,})?"),
    _token("slack-token", "xox[abeprs]-", r"\d{8,}-[A-Za-z0-9-]{20,}"),
    _token("slack-token", "xapp-", r"\d-[A-Z0-9]{9,}-\d{8,}-[a-z0-9]{32,}"),
    _token("slack-webhook", r"hooks\.slack\.com/services/", "T[A-Z0-9]{8,}/B[A-Z0-9]{8,}/[A-Za-z0-9]{24,}"),
    _token("stripe-key", "[sr]k_live_", "[A-Za-z0-9]{24,}"),
    _token("google-key", "AIzaSy", r"[\w-]{33,}"),
    _token("google-token", r"ya29\.", r"(?:c\.)?[\w-]{60,}"),
    _token("google-secret", "GOCSPX-", r"[\w-]{28,}"),
    _token("npm-token", "npm_", r"[A-Za-z0-9]{36}\b", _looks_issued),
    _token("pypi-token", "pypi-AgE", r"[\w-]{60,}"),
    _token("huggingface-token", "hf_", r"[A-Za-z0-9]{34}\b", _looks_issued),
    _token("sendgrid-key", r"SG\.", r"[\w-]{22}\.[\w-]{43,}"),
    _token("wicket-key", "wkt_", r"[\w-]{43,}", _looks_issued),
)


def _passes_luhn(number: str) -> bool:
    digits = [int(char) for char in reversed(number) if char.isdigit()]
    total = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return "." not in number and total % 10 == 0


def _passes_mod_97(iban: str) -> bool:
    compact = iban.replace(" ", "")
    return int("".join(str(int(char, 36)) for char in compact[4:] + compact[:4])) % 97 == 1


def _could_be_issued(ssn: str) -> bool:
    area, group, serial = ssn.split("-")
    return area not in ("000", "666") and group != "00" and serial != "0000"


PERSONAL = (
    Format("email", "@", r"[\pL\d][\pL\d._%+-]*@(?:[\pL\d-]+\.)+\pL{2,}"),
    Format("phone", r"\+[1-9]", r"\B\+[1-9](?:[ .()-]{0,2}\d){7,14}\b"),
    Format("phone", r"\d{3}-\d{4}", r"(?:\([2-9]\d\d\) ?|\b[2-9]\d\d-)[2-9]\d\d-\d{4}\b"),
    # The digits after a decimal point are matched with it, and so turned down.
    Format(
        "card",
        r"\d{4}",
        r"\b(?:\d+\.)?(?:3[47]\d\d[ -]?\d{6}[ -]?\d{5}|[2-6]\d{3}(?:[ -]?\d{4}){3})\b",
        _passes_luhn,
    ),
    Format("iban", r"[A-Z]{2}\d\d", r"\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b", _passes_mod_97),
    Format("ssn", r"\d-\d\d-\d{4}", r"\b[0-8]\d\d-\d\d-\d{4}\b", _could_be_issued),
)
