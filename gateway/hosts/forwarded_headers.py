"""The headers of a host's request that some server's `forward_headers` names."""

from gateway.hosts.envelope import Headers
from gateway.ports import Host, HostHeaders

CHANGED = "A header that the gateway forwards has changed since this session began. Send `initialize` again."


def forwarded(names: tuple[bytes, ...], headers: Headers) -> HostHeaders:
    if not names:
        return ()
    return tuple((name.decode(), headers[name].decode(errors="surrogateescape")) for name in names if name in headers)


def have_changed(host: Host, names: tuple[bytes, ...], headers: Headers) -> bool:
    """A session keeps the values that it began with, so a request with others would act under the wrong ones."""
    return forwarded(names, headers) != tuple(pair for pair in host.headers if pair[0].encode() in names)
