"""Reading the files of new and changed skills, as a digest tells a reviewer nothing."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from gateway.protocol.capabilities import EVERYTHING
from gateway.protocol.errors import RpcError
from gateway.protocol.offer import Definition, Offer
from gateway.protocol.rawjson import Object, elements
from gateway.protocol.skills import bytes_of, files_of, flaw_in, is_as_listed
from gateway.sanitising.masking import mask, mask_and_cut
from gateway.upstreams.connection import Connection
from gateway.upstreams.failures import UpstreamFailure

# For each server.
_MAX_BYTES = 4 * 2**20
_MAX_SECONDS = 30


class SkillTexts:
    """What one server's unreviewed files say. They are kept by digest, as the lock may spell a URI differently."""

    def __init__(self, locked: Offer | None) -> None:
        self._locked = locked.named("skills") if locked else {}
        self._texts: dict[str, str] = {}
        self._problems: dict[str, str] = {}

    def unreviewed(self, skill: Definition) -> dict[str, Object]:
        """Its new and changed files, by URI."""
        locked = self._locked.get(skill["uri"], {})
        if skill == locked:
            return {}
        reviewed = _served_files(locked)
        return {uri: file for uri, file in _served_files(skill).items() if reviewed.get(uri) != file}

    def text_of(self, file: Object) -> str | None:
        return self._texts.get(file["digest"])

    def problem_with(self, file: Object) -> str:
        """Why a file has no text."""
        return self._problems.get(file["digest"], f"reading stops after {_MAX_BYTES >> 20} MiB or {_MAX_SECONDS} s")

    def located(self, offer: Offer) -> Iterator[tuple[str, str]]:
        """Each text, after where it is."""
        for skill in offer.skills or ():
            for uri, file in self.unreviewed(skill).items():
                if text := self.text_of(file):
                    yield f"skill file {uri}", text

    async def read(self, connection: Connection, offer: Offer) -> None:
        files = [file for skill in offer.skills or () for file in self.unreviewed(skill).values()]
        room = _MAX_BYTES
        with suppress(TimeoutError):
            async with asyncio.timeout(_MAX_SECONDS):
                for file in sorted(files, key=lambda file: (not file["uri"].endswith("/SKILL.md"), file["size"])):
                    if file["size"] <= room and self.text_of(file) is None:
                        room -= file["size"]
                        await self._read_file(connection, file)

    async def _read_file(self, connection: Connection, file: Object) -> None:
        digest = file["digest"]
        try:
            result, _ = await connection.request("resources/read", {"uri": file["uri"]}, EVERYTHING)
        except (RpcError, UpstreamFailure) as error:
            self._problems[digest] = f"it could not be read ({mask_and_cut(str(error), 200)})"
            return
        matching = next((item for item in elements(result.get("contents")) if is_as_listed(item, file)), None)
        if (data := bytes_of(matching)) is None:
            self._problems[digest] = "what the server sent does not match its digest"
        elif b"\0" in data and not file["uri"].endswith(".md"):
            self._problems[digest] = "it is not text"
        else:
            # It is masked whole, as a private key is not recognised a line at a time.
            self._texts[digest] = mask(data.decode(errors="replace"))


def _served_files(skill: Definition) -> dict[str, Object]:
    """A skill with a flaw is served to nobody, so its files are reviewed once it is mended."""
    return {} if flaw_in(skill) else files_of(skill)
