"""Where a message keeps what must not be touched: binary content and opaque handles."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gateway.protocol.rawjson import Object, encode


@dataclass(frozen=True)
class Place:
    """An object, or a list of them, that the protocol defines."""

    opaque: tuple[str, ...] = ()
    inside: Mapping[str, "Place"] = field(default_factory=dict)
    # For an object whose keys the server chooses.
    each: "Place | None" = None
    is_block: bool = False

    def skips(self, key: str, holder: Object) -> bool:
        is_media = self.is_block and key == "data" and encode(holder.get("type")) in (b'"image"', b'"audio"')
        return (is_media or key in self.opaque) and encode(holder[key]).startswith(b'"')


_HANDLES = ("requestState", "taskId", "progressToken")
_RESOURCE = Place(opaque=("blob",))
_PLAIN_BLOCK = Place(inside={"resource": _RESOURCE}, is_block=True)
# A tool's result in a sampling message has blocks of its own.
_BLOCK = Place(inside={"resource": _RESOURCE, "content": _PLAIN_BLOCK}, is_block=True)
_CONTENT = {"content": _BLOCK, "contents": _RESOURCE, "messages": Place(inside={"content": _BLOCK})}
_QUESTIONS = Place(each=Place(inside={"params": Place(inside=_CONTENT)}))

# A finished task holds its call's result.
BODY = Place(_HANDLES, _CONTENT | {"inputRequests": _QUESTIONS, "result": Place(inside=_CONTENT)})
