"""The settings that may help when a package installs, but its server does not start."""

import re
from collections.abc import Iterable, Iterator

from packaging.version import Version

from gateway.config.servers import Server
from gateway.locking.trees import with_install_scripts
from gateway.protocol.offer import Tree

# What Python and Node.js say when a library lacks something that its user expects.
_MISMATCH = re.compile(
    r"(Import|ModuleNotFound|Attribute|Type)Error\b|ERR_(PACKAGE_PATH_NOT_EXPORTED|REQUIRE_ESM|MODULE_NOT_FOUND)"
    r"|does not provide an export|Named export .* not found|Cannot find module"
)


def remedies(settings: Server, tree: Tree | None, last_words: Iterable[str]) -> Iterator[str]:
    if tree is None:
        return
    if not settings.install_scripts and (scripted := with_install_scripts(tree)):
        yield f"Install scripts of {', '.join(scripted)} did not run. If it needs them, set `install_scripts: true`."
    if any(map(_MISMATCH.search, last_words)):
        yield f"A dependency may be too new for it. Hold that one back with `constraints`, such as {_example(tree)}."


def _example(tree: Tree) -> str:
    if tree.registry == "npm":
        return '`["NAME@^1"]`'
    # The second SDK dropped much of what servers written for the first import.
    sdk = tree.packages.get("mcp")
    return '`["mcp<2"]`' if sdk and Version(sdk["version"]).major >= 2 else '`["NAME<2"]`'
