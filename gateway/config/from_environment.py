"""Settings that a platform gives by variable, so that one file serves every replica."""

import os
from typing import Any, Final

from gateway.config.variables import escaped

OVERRIDES: Final = {
    "WICKET_LISTEN": ("listen",),
    "WICKET_STATE_DIR": ("state_dir",),
    "WICKET_PACKAGE_DIR": ("package_dir",),
    "WICKET_PUBLIC_URL": ("public_url",),
    "WICKET_METRICS_LISTEN": ("metrics", "listen"),
    **{
        f"WICKET_CLUSTER_{name.upper()}": ("cluster", name)
        for name in ("database", "redis", "key", "name", "listen", "advertise")
    },
}


def overridden(data: dict[str, Any]) -> dict[str, Any]:
    """For data whose variables are not expanded yet: what is overridden then needs no value."""
    data = dict(data)
    for variable, (name, *inner) in OVERRIDES.items():
        value, section = escaped(os.environ.get(variable, "")), data.get(name, {})
        if not value or (name == "cluster" and name not in data and inner != ["database"]):
            continue
        if not inner:
            data[name] = value
        elif isinstance(section, dict):
            data[name] = section | {inner[0]: value}
    if more := os.environ.get("WICKET_ALLOWED_HOSTS", "").replace(",", " ").split():
        listed = data.get("allowed_hosts", [])
        data["allowed_hosts"] = [*(listed if isinstance(listed, list) else [listed]), *more]
    return data
