"""Starting a `.cmd` or `.bat` launcher on Windows, whose arguments cmd.exe would otherwise read as commands."""

import os
import re

_LINE = "WICKET_COMMAND_LINE"
_PLAIN = re.compile(r"[\w#$*+./:?@\\-]+", re.ASCII)


def shielded_from_cmd(argv: list[str], env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """The arguments and environment to start it with. Those of any other program are returned as they are."""
    if not argv[0].lower().endswith((".cmd", ".bat")):
        return argv, env
    if any(re.search(r"[\r\n]", argument) for argument in argv):
        raise ValueError("a batch file cannot be given an argument with a line break. Run its program directly")
    # Python would quote the line again if it were an argument, and cmd.exe expands no % in a variable's value.
    line = " ".join([f'"{argv[0]}"', *map(_quoted, argv[1:])])
    return [os.environ.get("COMSPEC", "cmd.exe"), "/d", "/v:off", "/c", f"%{_LINE}%"], env | {_LINE: line}


def _quoted(argument: str) -> str:
    """A quote is doubled, as cmd.exe would take one after a backslash for the end of the quoting."""
    if _PLAIN.fullmatch(argument):
        return argument
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", argument).replace('"', '""')
    return f'"{escaped}"'
