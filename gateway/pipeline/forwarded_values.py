"""The values of a host's forwarded headers: what binds a call to them, and what people are shown of them."""

import hashlib
import json

from gateway.config.secret_signs import Naming, naming_of
from gateway.config.secrets import marker
from gateway.ports import HostHeaders
from gateway.sanitising.masking import mask_and_cut

MAX_SHOWN = 512


def bound_to(caller_id: str, headers: HostHeaders) -> str:
    """Whom an approval, a round or a task belongs to. Under other values, a caller counts as someone else."""
    return f"{caller_id}\n{digest_of(headers)}" if headers else caller_id


def digest_of(headers: HostHeaders) -> str:
    return hashlib.sha256(json.dumps(headers).encode()).hexdigest()


def shown_headers(headers: HostHeaders) -> dict[str, str]:
    return {name: _shown(name, value) for name, value in headers}


def _shown(name: str, value: str) -> str:
    # The gateway does not know a host's own secrets, so only the name tells that this is one.
    if naming_of(name) in (Naming.SECRET, Naming.DOUBTFUL):
        return marker(name)
    return mask_and_cut(value.encode(errors="surrogateescape").decode(errors="backslashreplace"), MAX_SHOWN)
