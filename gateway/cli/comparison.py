"""`wicket check --against`, as Markdown for a pull request."""

from collections.abc import Iterator
from pathlib import Path

from gateway.catalog.entries import Catalog
from gateway.catalog.lock import read_lock
from gateway.config.loading import Setup, load
from gateway.config.problems import SetupError
from gateway.policy.comparing import Difference, differences
from gateway.policy.decision import Policy
from gateway.protocol.text import printable
from gateway.recipes.applying import with_recipes
from gateway.sanitising.masking import mask_secrets


def compare_with(old_path: Path, setup: Setup, policy: Policy) -> list[Difference]:
    """The old file's lock is used if it is beside it."""
    old = load(old_path, credentials_for=())
    lock = read_lock(old.lock_path if old.lock_path.exists() else setup.lock_path)
    old, offers = with_recipes(old, lock.recipes), lock.servers
    if missing := [name for name in old.config.enabled_servers if name not in offers]:
        raise SetupError(
            f"{old_path} has the server {missing[0]}, which no lock describes. Put its lock at {old.lock_path}."
        )
    found = differences(Policy(old.config, Catalog(old.config, offers, lock.recipes)), policy)
    return [Difference(*(mask_secrets(setup.secrets.mask(old.secrets.mask(text))) for text in item)) for item in found]


def as_markdown(found: list[Difference]) -> Iterator[str]:
    if not found:
        yield "Nobody gains or loses anything."
        return
    yield "| Who | Change | What | Before | After |"
    yield "|---|---|---|---|---|"
    for item in sorted(found, key=lambda item: item.change != "gains"):
        change = "**gains**" if item.change == "gains" else item.change
        yield f"| {_cell(item.who)} | {change} | {_cell(item.what)} | {_cell(item.before)} | {_cell(item.after)} |"


def _cell(text: str) -> str:
    return "`" + printable(text).replace("`", "'").replace("|", "\\|") + "`"
