"""`wicket.lock`: what each server offered when a person last reviewed it."""

import json
import re
from decimal import InvalidOperation
from pathlib import Path
from typing import Final

import msgspec

from gateway.config.problems import SetupError
from gateway.config.servers import Server
from gateway.config.supply import Spec
from gateway.protocol.offer import KINDS, NAME_FIELD, Offer
from gateway.protocol.rawjson import decode_exactly, encode
from gateway.recipes.format import ReviewedRecipe
from gateway.store.state import replace_file

# Format 2 adds `recipes`. A lock without any is still written in format 1, which older versions read.
FORMAT: Final = 2


class Lock(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    format: int
    servers: dict[str, Offer]
    # By server.
    recipes: dict[str, ReviewedRecipe] = {}


def read_lock(path: Path) -> Lock:
    """An empty lock if there is no file."""
    try:
        content = decode_exactly(path.read_text(encoding="utf-8-sig"))
        if isinstance(content, dict) and isinstance(found := content.get("format"), int) and found > FORMAT:
            raise SetupError(f"{path} is in format {found}, and this Wicket reads up to {FORMAT}. Upgrade Wicket.")
        lock = msgspec.convert(content, Lock)
        for server, offer in lock.servers.items():
            _check_names(server, offer)
            _check_tree(server, offer)
    except FileNotFoundError:
        return Lock(FORMAT, {})
    except (OSError, ValueError, RecursionError, InvalidOperation, msgspec.MsgspecError) as error:
        cause = "a number in it is out of range" if isinstance(error, InvalidOperation) else error
        raise SetupError(
            f"Cannot read {path}: {cause}. Restore it from version control, or delete it and run `wicket lock`."
        ) from None
    return lock


def write_lock(path: Path, lock: Lock) -> None:
    ordered = Lock(
        FORMAT if lock.recipes else 1, dict(sorted(lock.servers.items())), dict(sorted(lock.recipes.items()))
    )
    text = msgspec.json.format(encode(ordered), indent=2).decode()
    # Invisible characters are spelled out, so that a reviewer sees them in the diff.
    text = re.sub(r"[^\n -~]", lambda char: char[0] if char[0].isprintable() else json.dumps(char[0])[1:-1], text)
    try:
        replace_file(path, f"{text}\n".encode(), mode=0o644)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}. Check its folder's permissions.") from None


def covers(offer: Offer, settings: Server) -> bool:
    """Whether the entry was locked from the package and constraints that are configured now, or both have none."""
    spec, tree = Spec.of(settings), offer.tree
    configured = spec and (spec.registry, str(spec), set(settings.constraints))
    return configured == (tree and (tree.registry, tree.spec, set(tree.constraints)))


def _check_tree(server: str, offer: Offer) -> None:
    if offer.tree and offer.tree.registry == "pypi":
        for name, entry in offer.tree.packages.items():
            if not isinstance(entry.get("version"), str) or not isinstance(entry.get("hashes"), list):
                raise ValueError(f"the package {name} of {server} lacks its version or hashes")


def _check_names(server: str, offer: Offer) -> None:
    for kind in KINDS:
        if not all(isinstance(definition.get(NAME_FIELD[kind]), str) for definition in getattr(offer, kind) or ()):
            raise ValueError(f"one of the {kind} of {server} has no {NAME_FIELD[kind]}")
