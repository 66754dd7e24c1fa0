"""Links to the page where a caller connects an account. A link grants nothing: its visitor must sign in."""

import hashlib


def link_to_connect(public_url: str, server: str, caller: str) -> str:
    return f"{public_url}/ui/connections/{server}?for={mark_of(caller)}"


def mark_of(caller: str) -> str:
    """Lets the page tell that a link was meant for someone else, without spelling out who."""
    return hashlib.sha256(caller.encode()).hexdigest()[:12]
