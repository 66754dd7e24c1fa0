"""The CEL in which rules are written. The library is loaded only for a configuration that has rules."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from gateway.config.paths import AMBIGUOUS, path_under

Condition = Callable[[dict[str, Any]], bool]


class Undecidable(Exception):
    """The expression gave an error, or something other than true or false."""


class Ambiguous(Undecidable):
    """The expression is true or false according to how a server reads a path."""


@lru_cache(maxsize=4096)
def compile_condition(source: str) -> Condition:
    from cel_expr_python import cel

    try:
        program = _environment().compile(source)
    except RuntimeError as error:
        cause = re.sub(r"^.*?<input>:| \(in container ''\)", "", str(error).splitlines()[0])
        raise ValueError(f"not valid CEL, at {cause}. It can use args, caller, tool, server and class") from None
    if program.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
        raise ValueError("this must give true or false. Compare it with something")

    def holds(variables: dict[str, Any]) -> bool:
        try:
            value = program.eval(data=variables).value()
        except Exception as error:
            value = error
        if not isinstance(value, bool):
            if str(value).endswith(AMBIGUOUS):
                raise Ambiguous(AMBIGUOUS)
            raise Undecidable(re.sub(r"^[A-Z_]+: ", "", str(value))[:200])
        return value

    return holds


@cache
def _environment() -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_strings

    text, mapping = cel.Type.STRING, cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
    overload = cel.Overload("path_under", cel.Type.BOOL, [text, text], impl=path_under)
    return cel.NewEnv(
        variables={"args": mapping, "caller": mapping, "tool": text, "server": text, "class": text},
        functions=[cel.FunctionDecl("path_under", [overload])],
        extensions=[ext_strings.ExtStrings()],
    )
