"""The policy that requests are judged by now."""

from gateway.catalog.entries import Catalog
from gateway.catalog.lock import Lock, read_lock
from gateway.catalog.portable import Portable
from gateway.config.loading import Setup
from gateway.config.problems import SetupError
from gateway.identity.keys import KeyRing
from gateway.policy.decision import Policy
from gateway.policy.review import lock_errors
from gateway.policy.view import View
from gateway.ports import Host
from gateway.protocol.offer import Offer


class PolicyInForce:
    def __init__(self, setup: Setup, lock: Lock) -> None:
        self.setup = setup
        self.lock = lock
        self.keys = KeyRing(setup.config.callers)
        self.portable = Portable(setup)
        # As in the lock, except for servers that are followed live.
        self.offers = dict(lock.servers)
        self._build()

    def view(self, host: Host) -> View:
        key = host.caller.persona, host.only_server
        view = self._views.get(key)
        if view is None:
            view = self._views[key] = View(self.policy, *key)
        return view

    def adopt(self, server: str, offer: Offer) -> None:
        self.offers[server] = offer
        self._build()

    def _build(self) -> None:
        offers = {server: self.portable.for_hosts(offer) for server, offer in self.offers.items()}
        self.policy = Policy(self.setup.config, Catalog(self.setup.config, offers))
        # At most one for each persona and server.
        self._views: dict[tuple[str, str | None], View] = {}


def locked_policy(setup: Setup) -> PolicyInForce:
    """Refuses a configuration that its lock does not cover."""
    in_force = PolicyInForce(setup, read_lock(setup.lock_path))
    if problems := list(lock_errors(in_force.policy, setup.command("lock"))):
        raise SetupError("\n".join(map(setup.describe, problems)))
    return in_force
