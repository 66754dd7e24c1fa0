"""The choice of proxy, for OpenTelemetry's exporters."""

import os
from typing import Any

import requests
from yarl import URL

from gateway.outbound.proxies import proxy_for


class _ProxyChoosingSession(requests.Session):
    """Takes all its settings from the environment as usual, except the proxy."""

    def merge_environment_settings(self, url: Any, *args: Any, **kwargs: Any) -> Any:
        proxy = proxy_for(URL(url), or_all_proxy=True)
        settings = super().merge_environment_settings(url, *args, **kwargs)
        return {**settings, "proxies": {"all": str(proxy)} if proxy else {}}


def otlp_session() -> requests.Session | None:
    """None if the operator has named a credential provider, which brings a session of its own."""
    is_provided = any(name.startswith("OTEL_PYTHON_") and name.endswith("_CREDENTIAL_PROVIDER") for name in os.environ)
    return None if is_provided else _ProxyChoosingSession()
