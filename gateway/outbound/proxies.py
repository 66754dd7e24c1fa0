"""Reading `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`. Each HTTP library understands a different part of the last."""

import re
from fnmatch import fnmatchcase
from ipaddress import ip_address, ip_network
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from gateway.config.units import LOOPBACK_NAMES

# Such as `192.168.*`, which is not meant for a name that begins with those numbers.
_PART_OF_AN_ADDRESS = re.compile(r"\d[\d.*]*\*")


def proxy_for(url: URL, *, or_all_proxy: bool = False) -> URL | None:
    """`ALL_PROXY` often names a SOCKS proxy, which not every client can use."""
    proxies, host = getproxies(), (url.raw_host or "").rstrip(".")
    proxy = proxies.get(url.scheme) or (proxies.get("all") if or_all_proxy else None)
    exempt = proxies.get("no", "").lower().replace(",", " ").split()
    if not proxy or host in LOOPBACK_NAMES or any(_covers(entry, host, url.port) for entry in exempt):
        return None
    # macOS and Windows also keep exceptions in their own settings.
    return None if proxy_bypass(host) else URL(proxy if "://" in proxy else f"http://{proxy}")


def _covers(entry: str, host: str, port: int | None) -> bool:
    """A name covers those under it. A range covers addresses as they are written, so no name is looked up."""
    entry = entry.rpartition("://")[2].rstrip("/")
    name, _, wanted_port = entry.rpartition(":")
    if not (name and wanted_port.isdecimal() and (":" not in name or name.endswith("]"))):
        name = entry
    elif int(wanted_port) != port:
        return False
    try:
        network = ip_network(name.strip("[]"), strict=False)
    except ValueError:
        if _PART_OF_AN_ADDRESS.fullmatch(name):
            return fnmatchcase(host, name) and host.replace(".", "").isdecimal()
        name = name.removeprefix("*.").strip(".")
        return fnmatchcase(host, name) or fnmatchcase(host, f"*.{name}")
    try:
        return ip_address(host) in network
    except ValueError:
        return False
