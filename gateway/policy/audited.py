"""Which arguments `audit_args` names."""

import re
from collections.abc import Collection
from functools import lru_cache
from itertools import islice

from gateway.policy.filters import compile_globs
from gateway.ports import MAX_NAMES_RECORDED


def audited_names(names: Collection[str], audit_args: tuple[str, ...]) -> list[str]:
    """All that are named exactly, and a bounded number that match a glob, as a caller can send any number."""
    matches = _compiled(audit_args).match
    by_glob = (name for name in names if name not in audit_args and matches(name))
    return [*(name for name in audit_args if name in names), *islice(by_glob, MAX_NAMES_RECORDED)]


@lru_cache(maxsize=1024)
def _compiled(globs: tuple[str, ...]) -> re.Pattern[str]:
    return compile_globs(globs)
