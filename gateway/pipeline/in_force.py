"""The policy that requests are judged by now."""

from gateway.catalog.entries import Catalog
from gateway.catalog.lock import Lock, read_lock
from gateway.catalog.portable import Portable
from gateway.config.loading import Setup
from gateway.config.problems import SetupError
from gateway.identity.directory import Directory
from gateway.pipeline.hooking import Hooks
from gateway.pipeline.throttles import has_limits
from gateway.policy.decision import Policy
from gateway.policy.review import lock_errors
from gateway.policy.view import View
from gateway.ports import Host
from gateway.protocol.offer import Offer
from gateway.recipes.applying import with_recipes
from gateway.sanitising.masking import Masker, use_masker
from gateway.sanitising.sanitiser import Sanitiser, seal_from


class PolicyInForce:
    def __init__(self, setup: Setup, lock: Lock) -> None:
        self.setup = setup = with_recipes(setup, lock.recipes)
        config = setup.config
        self.portable = Portable(setup)
        # A lock may have been written before something in it was known for a secret.
        self.lock = lock = Lock(
            lock.format, {name: self.portable.masked(offer) for name, offer in lock.servers.items()}, lock.recipes
        )
        self.directory = Directory(config)
        self.sanitiser = Sanitiser(config.sanitise, setup.secrets)
        self.masker = Masker(config.sanitise, setup.secrets)
        self.hooks = Hooks(setup)
        self.has_limits_or_hooks = bool(config.hooks) or has_limits(config)
        self.follows_servers = any(server.on_drift == "accept" for server in config.servers.values())
        forwarded = {name.encode() for server in config.enabled_servers.values() for name in server.forward_headers}
        self.forwarded_headers = tuple(sorted(forwarded))
        # As in the lock, except for servers that are followed live.
        self.offers = dict(lock.servers)
        self._build()

    def start_masking(self, key: bytes) -> None:
        """For a process that serves hosts. `key` is shared by every process that may be sent their writes."""
        self.sanitiser.seal = seal_from(key)
        use_masker(self.masker)

    def view(self, host: Host) -> View:
        key = host.caller.persona, host.only_server
        view = self._views.get(key)
        if view is None:
            view = self._views[key] = View(self.policy, self.sanitiser, *key)
        return view

    def become(self, fresh: "PolicyInForce") -> None:
        """In one step, so that no request sees a mixture. The hooks of `fresh` must have been constructed."""
        for server, offer in self.offers.items():
            settings = fresh.setup.config.servers.get(server)
            is_followed = settings and settings.on_drift == "accept" and offer is not self.lock.servers[server]
            if is_followed and fresh.lock.servers.get(server) == self.lock.servers[server]:
                fresh.adopt(server, offer)
        fresh.directory.tokens.inherit(self.directory.tokens)
        fresh.sanitiser.seal = self.sanitiser.seal
        vars(self).update(vars(fresh))
        use_masker(self.masker)

    def adopt(self, server: str, offer: Offer) -> None:
        self.offers[server] = offer
        self._build()

    def _build(self) -> None:
        offers = {server: self.portable.for_hosts(offer) for server, offer in self.offers.items()}
        self.policy = Policy(self.setup.config, Catalog(self.setup.config, offers, self.lock.recipes))
        # At most one for each persona and server.
        self._views: dict[tuple[str, str | None], View] = {}


def locked_policy(setup: Setup) -> PolicyInForce:
    """Refuses a configuration that its lock does not cover."""
    in_force = PolicyInForce(setup, read_lock(setup.lock_path))
    if problems := list(lock_errors(in_force.policy, setup.command("lock"))):
        raise SetupError("\n".join(map(setup.describe, problems)))
    return in_force
