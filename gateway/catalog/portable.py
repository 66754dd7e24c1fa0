"""Keeping secrets and this machine's paths out of the lock, where a server echoes them in its definitions."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from gateway.config.loading import Setup
from gateway.config.sanitise import Sanitise
from gateway.protocol.offer import Offer
from gateway.protocol.rawjson import encode
from gateway.sanitising.sanitiser import Sanitiser

# Structure rather than text: a password of "postgres" must not rename the tool `postgres_query`.
_STRUCTURAL = ("name", "type", "$ref", "protocol")
# Under `servers` in the state directory: a caller's working folder, or their copy of an installed tree.
_OWN_FOLDER = r"[/\\](?P<server>[\w-]+)[/\\](callers[/\\])?[\w@%~-]+\.(work\b|packages[/\\]\d+-(?P<tree>[0-9a-f]+))"


class Portable:
    def __init__(self, setup: Setup) -> None:
        # Invisible characters stay for the reviewer to see. Personal data is masked on its way to hosts.
        self._sanitiser = Sanitiser(
            Sanitise(credentials=setup.config.sanitise.credentials, invisible=False), setup.secrets
        )
        places = {"state_dir": setup.config.state_dir, "config_dir": setup.directory, "home": Path.home()}
        # A folder just below the root, such as /app or /tmp, says nothing about a machine.
        self._paths = {f"{{{{{name}}}}}": str(path) for name, path in places.items()}
        self._hidden = {path: mark for mark, path in self._paths.items() if len(Path(path).parts) > 2}
        longest_first = sorted(self._hidden, key=len, reverse=True)
        self._finder = re.compile(rf"(?<![\w.-])({'|'.join(map(re.escape, longest_first)) or '(?!)'})(?![\w-])")
        self._servers = str(setup.config.state_dir / "servers")
        self._packages = setup.config.package_dir or setup.config.state_dir / "packages"
        self._own_folder = re.compile(re.escape(self._servers) + _OWN_FOLDER)

    def for_lock(self, offer: Offer) -> Offer:
        return _edit_offer(self.masked(offer), (self._servers, *self._hidden), self._hide)

    def masked(self, offer: Offer) -> Offer:
        text = encode(offer)
        if self._sanitiser.clean_json(text) is text:
            return offer
        return Offer(**_edit(msgspec.structs.asdict(offer), self._sanitiser.clean_text))

    def for_hosts(self, offer: Offer) -> Offer:
        """Puts this machine's paths back. Secrets stay masked."""
        return _edit_offer(offer, tuple(self._paths), self.with_paths)

    def _hide(self, text: str) -> str:
        text = self._own_folder.sub(self._for_any_caller, text)
        return self._finder.sub(lambda match: self._hidden[match[1]], text)

    def _for_any_caller(self, folder: re.Match[str]) -> str:
        return str(self._packages / folder["server"] / folder["tree"]) if folder["tree"] else "."

    def with_paths(self, text: str) -> str:
        for mark, path in self._paths.items():
            text = text.replace(mark, path)
        return text


def _edit_offer(offer: Offer, needles: tuple[str, ...], edit: Callable[[str], str]) -> Offer:
    text = encode(offer)
    if not any(encode(needle)[1:-1] in text for needle in needles):
        return offer
    return Offer(**_edit(msgspec.structs.asdict(offer), edit))


def _edit(value: Any, edit: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {
            key: item
            if (key in _STRUCTURAL and isinstance(item, str)) or (key == "required" and isinstance(item, list))
            else _edit(item, edit)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_edit(item, edit) for item in value]
    return edit(value) if isinstance(value, str) else value
