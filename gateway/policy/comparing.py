"""Who gains and who loses between two configurations."""

from collections.abc import Iterator
from typing import NamedTuple

from gateway.catalog.entries import Entry
from gateway.config.schema import Config
from gateway.policy.decision import Policy
from gateway.protocol.rawjson import encode_canonically

NO_ACCESS = "no access"

# The same tools reach something else when one of these changes.
_REACH = (
    "npm", "pypi", "command", "url", "args", "env", "cwd", "headers", "auth", "sandbox", "isolation", "roots",
    "sampling", "elicitation", "on_drift",
)  # fmt: skip


class Difference(NamedTuple):
    who: str
    what: str
    before: str
    after: str

    @property
    def change(self) -> str:
        return "gains" if self.before == NO_ACCESS else "loses" if self.after == NO_ACCESS else "changes"


def differences(old: Policy, new: Policy) -> Iterator[Difference]:
    for persona in old.config.personas | new.config.personas:
        yield from _differing(f"persona {persona}", _rights(old, persona), _rights(new, persona))
    for name, server in new.config.enabled_servers.items():
        earlier = old.config.enabled_servers.get(name, server)
        for setting in _REACH:
            if getattr(earlier, setting) != getattr(server, setting):
                yield Difference(f"users of {name}", f"its {setting}", "as it was", "changed")
    before, after = _holders(old.config), _holders(new.config)
    for who in before | after:
        yield from _differing(who, before.get(who, {}), after.get(who, {}))


def _differing(who: str, before: dict[str, tuple[str, str]], after: dict[str, tuple[str, str]]) -> Iterator[Difference]:
    """Each maps a lasting name to what it is called now and the terms on which it may be used."""
    for key in sorted(before | after):
        (old_name, old_terms), (name, terms) = (side.get(key, ("", NO_ACCESS)) for side in (before, after))
        if (old_name, old_terms) != (name, terms):
            is_renamed = old_name and name and old_name != name
            yield Difference(who, f"{name} (was {old_name})" if is_renamed else name or old_name, old_terms, terms)


def _rights(policy: Policy, persona: str) -> dict[str, tuple[str, str]]:
    rights = {}
    for server, entries in policy.catalog.by_server.items():
        for entry in entries:
            if entry.kind != "templates" and policy.decide(persona, entry).effect == "allow":
                name = entry.exposed if entry.kind == "tools" else f"{entry.kind[:-1]} {entry.exposed}"
                rights[f"{entry.kind} {entry.lasting_name}"] = name, _terms(policy, persona, entry)
        if (
            "resources" in policy.catalog.offers[server].capabilities
            and policy.decide_server(persona, server).effect == "allow"
        ):
            filters = policy.config.servers[server].resources, policy.config.personas[persona].resources
            limits = [f"only {', '.join(lists.allow) or 'none'}" for lists in filters if lists.allow is not None]
            limits += [f"not {', '.join(lists.deny)}" for lists in filters if lists.deny]
            rights[f"resources {server}"] = f"resources of {server}", "; ".join(["read", *limits])
    return rights


def _terms(policy: Policy, persona: str, entry: Entry) -> str:
    if entry.kind != "tools":
        return "read"
    rules, held = policy.conditions_on(persona, entry)
    terms: list[str] = [entry.tool_class, *(f"{applied.rule.then} when {applied.rule.when}" for applied in rules)]
    if entry.tool_class in held or (held and rules):
        which = "" if entry.tool_class in held else f" if {' or '.join(sorted(held))}"
        terms.append(f"approved by the {policy.config.personas[persona].approved_by}{which}")
    if entry.fixed:
        terms.append(f"with {encode_canonically(entry.fixed).decode()}")
    return "; ".join(terms)


def _holders(config: Config) -> dict[str, dict[str, tuple[str, str]]]:
    held: dict[str, list[str]] = {
        f"caller {name}": [f"persona {holder.persona}", *(f"role {role}" for role in holder.roles)]
        for name, holder in config.callers.items()
    }
    for issuer in config.oidc:
        for value, persona in issuer.personas.items():
            held.setdefault(f"{issuer.issuer} {issuer.claim}={value}", []).append(f"persona {persona}")
        for value, roles in issuer.roles.items():
            held.setdefault(f"{issuer.issuer} {issuer.claim}={value}", []).extend(f"role {role}" for role in roles)
    return {who: {right: (right, "held") for right in rights} for who, rights in held.items()}
