"""Finding private keys, whole or in part, among certificates and other base64."""

import re
from binascii import a2b_base64
from collections.abc import Iterator

PRIVATE_KEY = "private-key"

_BASE64 = "[A-Za-z0-9+/]"
_LABEL = r"[A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
# Between the lines of a key: white space, and the quotes, numbers or signs of a listing or a diff.
_GAP = r"[\s!-@|]+"
LABELLED_KEY = (
    rf"-----BEGIN {_LABEL}(?:{_GAP}(?:Proc-Type|DEK-Info|Version|Comment): [ -~]{{1,80}}){{0,3}}"
    rf"(?:{_GAP})?{_BASE64}{{60,}}(?:{_GAP}{_BASE64}{{20,}})*"
    rf"(?:(?:{_GAP}{_BASE64}+){{0,2}}[\s!-@|]*-----END {_LABEL})?"
)
# The slash is outside the class, as the prefilter looks for it escaped too. Results are full of digests in hex, so the
# run must go on to a letter that hex lacks. It comes last, as RE2 would track each such letter separately if it led.
KEY_CLUE = "(?:[A-Za-z0-9+]|/){52}[A-Zg-z]|KEY-----|BLOCK-----"

# What is secret in text that is known to be a key: a line, or the short last one. JSON may escape its slashes.
KEY_MATERIAL = re.compile(rf"(?:{_BASE64}|\\{{1,7}}/){{16,}}={{0,2}}|{_BASE64}{{1,15}}={{1,2}}(?!{_BASE64})")

# PEM, OpenSSH and MIME wrap their lines at these widths.
_WIDTHS = (64, 70, 76)
# Above this, a block is some other file. The key of 16,384-bit RSA takes under 13,000 characters.
_LONGEST_BODY = 16_000
# Room for what a listing puts before a line, such as a file's name and a line number.
_MARGIN = 200
# Digests in hex are common, and are passed over at once.
_RUN = re.compile(rf"(?<!{_BASE64})(?![0-9a-f]{{60}}){_BASE64}{{60,}}+={{0,2}}")
# In source code, a line of the key may end in an escaped line break and then a real one.
_TO_THE_NEXT_LINE = rf"(?:[^\w\n]{{0,8}}\n){{1,2}}[^\n]{{0,{_MARGIN}}}?"
_BETWEEN_LINES = re.compile(rf"{_TO_THE_NEXT_LINE}| ")
_SHORT_LINE = rf"(?<!{_BASE64})({_BASE64}{{2,59}}+={{0,2}})"
_LAST_LINE = re.compile(rf"(?:{_TO_THE_NEXT_LINE}| ){_SHORT_LINE}(?=[^\w\n]{{0,8}}(?:\n|\Z)| ?-----END)")
# An OpenPGP block has a checksum before its END line.
_END = re.compile(
    rf"(?:{_TO_THE_NEXT_LINE}={_BASE64}{{4}})?(?:{_TO_THE_NEXT_LINE}| ?)-----END ([A-Z0-9 ]{{1,40}})-----"
)
_BEGIN = re.compile(rf"-----BEGIN ([A-Z0-9 ]{{1,40}})-----(?:{_TO_THE_NEXT_LINE}| ?)\Z")
_END_OF_A_KEY = re.compile(f"-----END {_LABEL}")
_LINE_BEFORE = re.compile(rf"{_SHORT_LINE}{_TO_THE_NEXT_LINE}\Z")
_ESCAPE = re.compile(r"\\[nru/\\]")

_LENGTH = rb"(?:[\x20-\x7f]|\x81.|\x82..)"
_START_OF_A_KEY = re.compile(
    # PKCS #8, then PKCS #1 and DSA, then SEC 1, each from its version number on.
    rb"\x30%b(?:\x02\x01[\0\x01]\x30%b\x06[\x03-\x09][\x2a\x2b\x60]|\x02\x01\0\x02(?:\x41|\x81.|\x82..)\0"
    rb"|\x02\x01\x01\x04[\x1c\x20\x30\x42])|openssh-key-v1\0" % (_LENGTH, rb"(?:[\x05-\x7f]|\x81.|\x82..)"),
    re.DOTALL,
)
# A certificate, a request for one, a public key, or an SSH signature.
_START_OF_SOMETHING_PUBLIC = re.compile(rb"\x30%b(?:\x30|\x06\x09)|SSHSIG|\0\0\0[\x07\x0b\x13]" % _LENGTH, re.DOTALL)
_INSIDE_A_KEY = re.compile(
    # An integer of 1,024 to 4,096 bits that does not open a sequence, as the one in a public key does.
    rb"(?<=....)(?<!\x30\x81.)(?<!\x30\x82..)\x02(?:(?:\x81[\x81\xc1]|\x82\x01[\x01\x81]|\x82\x02\x01)\0[\x80-\xff]"
    rb"|(?:\x81[\x80\xc0]|\x82\x01[\0\x80]|\x82\x02\0)[\x01-\x7f])"
    # The usual public exponent, when the private one follows it.
    rb"|\x02\x03\x01\0\x01\x02[\x81\x82]"
    # The public point that follows the secret of an elliptic-curve key.
    rb"|\xa1(?:\x44\x03\x42|\x64\x03\x62|\x81\x89\x03\x81\x86)\0\x04",
    re.DOTALL,
)
# The length of a large number that is neither a public key's modulus, a signature nor an image's named chunk.
_INSIDE_AN_OPENSSH_KEY = re.compile(
    rb"(?<!\x01\0\x01)(?<!ssh-ed25519)(?<!sha2-512)(?<!sha2-256)(?<!\0)"
    rb"\0\0(?:\0[\x40\x80\x81\xc0\xc1]|\x01[\0\x01\x80\x81]|\x02[\0\x01])(?!.{0,8}\0\0|[A-Za-z]{4})"
    # The usual public exponent, when the private one follows it.
    rb"|(?<=.{7})(?<!ssh-rsa)\0\0\0\x03\x01\0\x01\0\0",
    re.DOTALL,
)


def key_bodies(text: str) -> Iterator[tuple[int, int]]:
    """Where the lines of a private key are, whether or not its BEGIN line is there."""
    for lines in _blocks(text):
        start, end = lines[0].start(), lines[-1].end()
        # The text is read again with its escapes decoded, and only then are its lines whole.
        if text[start - 1 : start] == "\\" or _ESCAPE.match(text, end):
            continue
        last_line = None if text[end - 1] == "=" else _LAST_LINE.match(text, end)
        closing = _END.match(text, end) or (last_line and _END.match(text, last_line.end()))
        opening = _BEGIN.search(text, max(0, start - 2 * _MARGIN), start)
        labels = [label[1] for label in (opening, closing) if label]
        if any("PRIVATE KEY" in label for label in labels) or _is_part_of_a_key(lines, is_labelled=bool(labels)):
            if closing:
                end = closing.end()
            elif last_line and _looks_encoded(last_line[1]):
                end = last_line.end()
            yield start, end
    for label in _END_OF_A_KEY.finditer(text):
        line = _LINE_BEFORE.search(text, max(0, label.start() - 2 * _MARGIN), label.start())
        if line and _looks_encoded(line[1]) and text[line.start() - 1 : line.start()] != "\\":
            yield line.start(), label.end()


def _blocks(text: str) -> Iterator[list[re.Match[str]]]:
    """Long runs of base64, grouped where they are consecutive lines of one width."""
    lines: list[re.Match[str]] = []
    width = 0
    for run in _RUN.finditer(text):
        size = len(_unsigned(run))
        goes_on = width in _WIDTHS and size <= width and _BETWEEN_LINES.fullmatch(text, lines[-1].end(), run.start())
        if lines and not goes_on:
            yield lines
            lines = []
        lines.append(run)
        width = 0 if run[0].endswith("=") else size
    if lines:
        yield lines


def _unsigned(line: re.Match[str]) -> str:
    """Without the + that a diff puts before it."""
    return line[0][1:] if line[0][0] == "+" and len(line[0]) - 1 in _WIDTHS else line[0]


def _is_part_of_a_key(lines: list[re.Match[str]], *, is_labelled: bool) -> bool:
    first = _unsigned(lines[0])
    start = _decoded(first[:60])
    if _START_OF_A_KEY.match(start):
        return True
    if is_labelled or len(first) not in _WIDTHS or len(first) * len(lines) > _LONGEST_BODY:
        return False
    if _START_OF_SOMETHING_PUBLIC.match(start):
        return False
    body = "".join(map(_unsigned, lines))
    # At a width of 70, every other line begins in the middle of a group of four characters.
    readings = map(_decoded, (body, body[2:]) if len(first) % 4 else (body,))
    return any(
        (_INSIDE_A_KEY.search(data) or _INSIDE_AN_OPENSSH_KEY.search(data)) and _is_dense(data) for data in readings
    )


def _decoded(text: str) -> bytes:
    text = text.rstrip("=")
    return a2b_base64(text[: len(text) // 4 * 4])


def _is_dense(data: bytes) -> bool:
    """Key material is random, where the lengths in other binary formats stand among many zeros."""
    return data.count(0) <= 24 + len(data) // 64


def _looks_encoded(line: str) -> bool:
    """Not a word that happens to stand there."""
    is_mixed = len(line) >= 8 and line not in (line.lower(), line.upper()) and (not line.isalpha() or len(line) > 24)
    return is_mixed or line.endswith("=")
