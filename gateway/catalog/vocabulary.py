"""Everyday English for what tools do. A request seldom uses the very words of a tool's description."""

import re
from collections.abc import Iterable
from functools import lru_cache

FILLER = frozenset(
    """a about all also am an and any are as at be been but by can could did do does for from has have how i if in into
    is it its just me my need of on or our please s should so some that the their them then there these this those to
    tool us use using via want was we were what when where which who will with would you your""".split()  # noqa: SIM905
)

# Each of these stands for the others.
_SAME = """
list show enumerate
read view open show get fetch load print display see dump
create make add new mkdir
write save store overwrite
edit modify change update replace patch fix
delete remove erase drop forget discard unlink
search find look lookup locate query
move rename relocate mv
run execute evaluate
close quit exit shut
directory folder dir
info metadata details
image picture photo
select choose pick dropdown
type enter fill input textbox field
multiple several many batch together
repository repo
diff changes compare difference
log history commits
allowed permitted accessible
sum add plus total
dialog alert popup prompt confirm modal
wait pause until
tree structure hierarchy recursive
relation relationship link connection edge
entity node person
toggle enable disable start stop turn
compress gzip zip
env environment
"""
# What comes before the colon suggests what comes after it, and not the other way round.
_SUGGESTS = """
remember note fact record: memory observations entities relations add create
recall know knowledge remembered: memory search graph
visit go goto website site localhost: navigate url
previous return: back
tick untick check uncheck follow tap button checkbox submit link: click
hit escape tab shortcut keystroke: press key keyboard
viewport mobile desktop responsive dimensions: resize window
capture: screenshot snapshot
dom accessibility refs outline: snapshot
javascript js script computed: evaluate
attach: upload
api xhr http traffic: network requests
errors warnings: console
mouse tooltip: hover
undo revert: reset
switch out: checkout
modified untracked dirty clean uncommitted: status
web webpage page: browser
ls contents inside: list
mkdir: directory
mention contain appear: find text
localstorage cookie variable: evaluate
stage: add staging
source code contents cat: text file read
"""
# A detail of this shape says what kind of thing is meant.
_SHAPES = {
    re.compile(r"https?://|\bwww\.|localhost:\d"): "url navigate",
    re.compile(r"\b(png|jpe?g|gif|svg|webp|mp3|wav)\b"): "image media file",
    re.compile(r"\w\.(?!com|org|net|io)[a-z]{1,4}\b"): "file",
    re.compile(r"\b(?=[a-f]*\d)[0-9a-f]{7,40}\b"): "revision commit",
    re.compile(r"\b(feature|release|hotfix|bugfix|origin)/\w"): "branch",
    re.compile(r"\b\d+ (and|plus|\+) \d+\b"): "numbers",
}


@lru_cache(maxsize=8192)
def _stem(word: str) -> str:
    """Rough, but the same for the vocabulary and for what is looked up in it."""
    return re.sub(r"(?<=...)(?:ies|ied|ing|ed|es|s|e|y)$", "", word)


_MEANINGS: dict[str, list[str]] = {}
for _number, _line in enumerate(_SAME.splitlines()):
    for _word in _line.split():
        _MEANINGS.setdefault(_stem(_word), []).append(f"m{_number}x")
_SUGGESTED: dict[str, list[str]] = {}
for _line in _SUGGESTS.splitlines():
    _words, _, _suggested = _line.partition(":")
    for _word in _words.split():
        _SUGGESTED.setdefault(_stem(_word), []).extend(_suggested.split())


def meanings_of(words: Iterable[str]) -> list[str]:
    """One token for each group of words that mean the same, so that a group weighs no more than one word."""
    return list(dict.fromkeys(meaning for word in words for meaning in _MEANINGS.get(_stem(word), ())))


def suggested_by(words: Iterable[str], query: str) -> list[str]:
    by_words = (other for word in words for other in _SUGGESTED.get(_stem(word), ()))
    by_shapes = (other for shape, meant in _SHAPES.items() if shape.search(query.lower()) for other in meant.split())
    return list(dict.fromkeys((*by_words, *by_shapes)))
