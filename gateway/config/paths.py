"""Whether a path is in a folder, judged by its text, for a server whose system and habits are not known.

Rules use the answer both to deny a folder and to confine calls to one, so it may err in neither direction. It is yes if
the path is in the folder as written, no if it is outside however loosely it is read, and otherwise `AmbiguousPath`.
"""

import ntpath
import posixpath
import re
from urllib.parse import unquote

from gateway.config.spelling import folded

AMBIGUOUS = "servers differ on whether this path is in the rule's folder. Write it plainly, as the folder is spelled"

# No system takes a longer path than Windows does.
_LONGEST_PATH = 32_767
_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]|\\\\")
# Servers trim white space and quotes, and Windows drops the dots and spaces that end a name.
_PADDING = "".join(map(chr, range(33))) + "\x85\u1680\u2028\u2029\"'"
# GitPython, and so mcp-server-git, expands environment variables.
_VARIABLE = re.compile(r"\$[\w{]|%[a-z_][\w()]*%")
# Windows gives a long name a second one, such as PROGRA~1.
_SHORT_NAME = re.compile(r"[^.]{1,6}~\d{1,6}(\.[^.]{1,3})?")
# Every Linux has links under /proc and /dev that lead to any other folder.
_LINKS = frozenset({"root", "cwd", "fd", "map_files", ".."})
_MACOS_ALIAS = re.compile(r"^(/system/volumes/data(?=/))?(/private(?=/(etc|tmp|var)/))?")
# A drive, as Windows, its administrative shares, WSL, Cygwin and Git Bash spell it.
_DRIVE = re.compile(r"/(?:(?:\?/)?([a-z])[:|]|(?:(?:\?/)?unc/)?[^/]+/([a-z])\$|(?:mnt/|cygdrive/)?([a-z]))(?=/)")
_DEVICE = re.compile(r"[\\/]+(\?\??|\.)[\\/](?![A-Za-z]:[\\/]|(?i:unc)[\\/])")


class AmbiguousPath(ValueError):
    """One server would find the path in the folder, and another would not."""

    def __init__(self) -> None:
        super().__init__(AMBIGUOUS)


def path_under(path: str, folder: str) -> bool:
    if len(path) > _LONGEST_PATH:
        raise ValueError(f"path_under takes paths of up to {_LONGEST_PATH} characters")
    written, base = _as_written(path), _as_written(folder)
    on_windows = bool(_WINDOWS_PATH.match(folder))
    # To a server elsewhere, a Windows path is a relative one.
    if not on_windows and _WINDOWS_PATH.match(path):
        raise AmbiguousPath
    loose = loosely_read(path)
    if written.startswith(base) or (
        # The Kelvin sign has the lower case of K, but Windows keeps the two apart.
        on_windows and written.lower().startswith(base.lower()) and written.upper().startswith(base.upper())
    ):
        return True
    loose_base = loosely_read(base, is_file=False)
    if (
        _may_be_under(loose, loose_base)
        or _may_be_under(without_alias(loose), without_alias(loose_base))
        or (on_windows and _may_be_under_on_windows(path, loose_base))
    ):
        raise AmbiguousPath
    return False


def loosely_read(path: str, *, is_file: bool = True) -> str:
    """The path with every difference removed that some server ignores. It starts and ends with a slash.

    Raises `AmbiguousPath` if there is no telling where it leads. With `is_file`, that includes the system's own links.
    """
    written = [step for step in re.split(r"[\\/]" if _WINDOWS_PATH.match(path) else "/", path) if step not in ("", ".")]
    readings = [_names_in(step) for step in written]
    # Where `..` leads depends on how many steps came before it, so all servers must count the same.
    if any(".." in names for names in readings) and not all(map(_is_one_step, written, readings)):
        raise AmbiguousPath
    walked: list[str] = []
    for name in (name for names in readings for name in names):
        if is_file and name in _LINKS and walked and walked[0] in ("proc", "dev") and walked[:2] != ["dev", "shm"]:
            raise AmbiguousPath
        if name == "..":
            del walked[-1:]
        else:
            walked.append(name)
    return "/".join(["", *walked, ""])


def without_alias(loose: str) -> str:
    """To macOS, /private/etc is /etc, and /System/Volumes/Data/Users is /Users."""
    return _MACOS_ALIAS.sub("", loose)


def _as_written(path: str) -> str:
    if _WINDOWS_PATH.match(path):
        return ntpath.normpath(path).replace("\\", "/").rstrip("/") + "/"
    if not path.startswith("/"):
        raise ValueError("path_under needs absolute paths")
    return posixpath.normpath("/" + path.lstrip("/")).rstrip("/") + "/"


def _names_in(step: str) -> list[str]:
    """What one step of a path becomes for a server that decodes it, trims it and takes a backslash for a slash."""
    names = (name.strip(_PADDING) for name in folded(unquote(step)).replace("\\", "/").split("/"))
    return [kept for name in names if (kept := name if name == ".." else name.rstrip(_PADDING + "."))]


def _is_one_step(step: str, names: list[str]) -> bool:
    is_split = len(names) != 1 or _VARIABLE.search(step.lower())
    return not is_split and (step == "..") == (names == [".."])


def _may_be_under(path: str, folder: str) -> bool:
    names = folder.split("/")[1:-1]
    steps = path.split("/")[1:-1]
    for step, name in zip(steps, names, strict=False):
        if (variable := _VARIABLE.search(step)) and name.startswith(step[: variable.start()]):
            return True
        if not _may_be(step, name):
            return False
    return len(steps) >= len(names)


def _may_be(step: str, name: str) -> bool:
    # On NTFS, what follows a colon names a stream of the same file or folder.
    bare = step.partition(":")[0].rstrip(". ")
    return name in (step, bare) or _may_abbreviate(bare, name) or _may_abbreviate(name, bare)


def _may_abbreviate(short: str, name: str) -> bool:
    if not _SHORT_NAME.fullmatch(short) or _SHORT_NAME.fullmatch(name):
        return False
    initial = name.lstrip(". ")[:1]
    return initial == short[0] or not (initial.isascii() and initial.isalnum())


def _may_be_under_on_windows(path: str, folder: str) -> bool:
    # Such a path names a volume or a device, which may be any drive.
    if _DEVICE.match(path):
        return True
    # Windows never climbs out of a drive or a share.
    drive, rest = ntpath.splitdrive(path)
    loose = re.sub(r"^/(\?/)?unc/", "/", loosely_read(drive).rstrip("/") + loosely_read(rest.replace("\\", "/")))
    own_letter, own_rest = _split_drive(folder)
    if not own_letter:
        return _may_be_under(loose, re.sub(r"^/(\?/)?unc/", "/", folder))
    letter, after_letter = _split_drive(loose)
    # A path that names no drive is on the server's current one.
    return (letter == own_letter and _may_be_under(after_letter, own_rest)) or (
        not drive and _may_be_under(loose, own_rest)
    )


def _split_drive(path: str) -> tuple[str, str]:
    drive = _DRIVE.match(path)
    return (drive[1] or drive[2] or drive[3], path[drive.end() :]) if drive else ("", path)
