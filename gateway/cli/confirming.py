"""Finding out whether the running gateways have applied what a command has just taken away."""

import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gateway.cli.common import counted, say
from gateway.config.loading import Setup, digest_of, load_essentials
from gateway.config.problems import SetupError
from gateway.store.presence import running
from gateway.store.state import open_state

Status = dict[str, Any]

# A reload of 10,000 callers takes a few seconds.
_PATIENCE_SECONDS = 10
_POLL_SECONDS = 0.05


def confirm(path: Path, *, stamp: tuple[str, int] | None = None, keys: bool = False) -> None:
    """Waits until each gateway has read the control database as of `stamp`, or the keys in the file as it is now."""
    setup, error = load_essentials(path)
    state, deadline = open_state(setup.config), time.monotonic() + _PATIENCE_SECONDS
    place = "the cluster" if state.cluster else str(state.root)

    def has_applied(gateway: Status) -> bool:
        # A gateway of an earlier version does not say.
        applied = gateway.get("applied", {})
        has_blocks = stamp is None or (applied.get("store") == stamp[0] and applied["changes"] >= stamp[1])
        needs_keys = keys and gateway not in apart
        return has_blocks and (not needs_keys or applied.get("keys", "") in (None, digest_of(path.read_bytes())))

    while True:
        try:
            gateways = running(state, silent_too=True)
        except SetupError as failure:
            raise SetupError(f"Cannot tell whether the running gateways have applied this. {failure}") from None
        if error and not gateways:
            raise SetupError(
                f"Cannot tell whether a running gateway has applied this. None uses {place}, but {path} has errors "
                f"that may hide where its state is kept. Mend what `{setup.command('check')}` finds, and try again."
            )
        apart = _on_other_files(gateways, path) if keys and not state.cluster else []
        is_unlisted = not gateways and _is_listening(setup)
        if not is_unlisted and all(map(has_applied, gateways)):
            for gateway in apart:
                say(
                    f"warning: the gateway with pid {gateway['pid']} reads {gateway['file']}, whose keys are unchanged."
                )
            return _report([gateway for gateway in gateways if stamp or gateway not in apart], place, keys)
        if time.monotonic() > deadline:
            raise _not_applied(setup, gateways, has_applied)
        time.sleep(_POLL_SECONDS)


def _on_other_files(gateways: list[Status], path: Path) -> list[Status]:
    """They have other keys. But if no gateway reads `path`, it may be a copy of the file that was meant."""
    others = [gateway for gateway in gateways if gateway.get("file", path.name) != path.name]
    return others if len(others) < len(gateways) else []


def _report(gateways: list[Status], place: str, keys: bool) -> None:
    if not gateways:
        return say(f"No gateway is running on {place}. One that starts will apply this.")
    say(f"Applied by {counted(len(gateways), 'running gateway')}.")
    errors = (gateway["config_error"] for gateway in gateways if keys and gateway["config_error"])
    for line in next(errors, "").splitlines():
        say(f"warning: other changes in the file are not applied: {line}")
    return None


def _not_applied(setup: Setup, gateways: list[Status], has_applied: Callable[[Status], bool]) -> SetupError:
    lines = [f"Not applied by {_described(gateway)}" for gateway in gateways if not has_applied(gateway)]
    if not gateways:
        lines = [
            f"Something listens at {setup.config.listen}, but no gateway uses {setup.config.state_dir}. If it is a "
            "gateway that was started with another `state_dir` or WICKET_STATE_DIR, it has not applied this."
        ]
    return SetupError("\n".join([*lines, "Access may still be open there. Mend the cause, or stop that gateway."]))


def _described(gateway: Status) -> str:
    name = ("the replica {name}" if "address" in gateway else "{serving} (pid {pid})").format_map(gateway)
    failing = [f"its loop for {loop} is not working" for loop in gateway.get("failing", ())]
    causes = filter(None, (gateway.get("control_error"), *failing, gateway["config_error"]))
    cause = next(causes, f"it has not confirmed it in {_PATIENCE_SECONDS} s. It may be frozen, or read another file")
    return f"{name}: {cause.splitlines()[0].rstrip('.')}."


def _is_listening(setup: Setup) -> bool:
    """Only this machine is asked, at the address that the configuration gives the gateway."""
    address = setup.config.listen
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address.host, address.host)
    if setup.config.cluster or not address.port or not address._replace(host=host).is_loopback:
        return False
    try:
        socket.create_connection((host, address.port), timeout=1).close()
    except OSError:
        return False
    return True
