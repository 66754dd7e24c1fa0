"""The way to a remote server and its authorization server: whom to trust, what to present, which proxy."""

import ssl
from functools import cached_property

from yarl import URL

from gateway.config.credentials import ClientTls
from gateway.outbound.proxies import proxy_for
from gateway.upstreams.failures import Unavailable


class Route:
    def __init__(self, tls: ClientTls | None = None, proxy: str | None = None) -> None:
        self._tls = tls
        self._proxy = proxy
        # Tells a reload that a certificate was renewed.
        self.files_changed = [path.stat().st_mtime_ns for path in (tls.files if tls else ()) if path.exists()]

    @cached_property
    def tls(self) -> ssl.SSLContext | None:
        """None for the defaults."""
        if self._tls is None:
            return None
        context = ssl.create_default_context()
        try:
            if self._tls.ca:
                context.load_verify_locations(self._tls.ca)
            if self._tls.cert:
                # With no password given, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(self._tls.cert, self._tls.key, password="")
        except OSError as error:
            raise Unavailable("its TLS settings cannot be used", f"{error}. Check the files in `tls`") from None
        return context

    def proxy_for(self, url: URL) -> URL | None:
        return URL(self._proxy) if self._proxy else proxy_for(url)
