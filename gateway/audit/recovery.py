"""The journal's and the keys' part of `wicket recover`."""

import time

from gateway.audit.chain import load_key
from gateway.audit.damage import acknowledge
from gateway.audit.journal import JournalUnavailable, fields
from gateway.audit.recording import recording
from gateway.audit.verify import ACKNOWLEDGED, Doubt, survey
from gateway.config.problems import SetupError
from gateway.config.schema import Audit
from gateway.environment import operator_name
from gateway.store.state import StateDirectory

# A running gateway looks at its files once a second.
_PUTTING_BACK_SECONDS = 2.5


def recover_journal_and_keys(state: StateDirectory, settings: Audit) -> list[str]:
    """Lets running gateways go on, and gives up each key that is lost. Says what was given up, and what that costs.

    Call it before anything else uses a key.
    """
    try:
        acknowledge(state)
        # A gateway that has a key in memory puts it back, which is better than making a new one.
        time.sleep(_PUTTING_BACK_SECONDS)
        if not (given_up := state.give_up_lost_keys()):
            return []
        acknowledge(state)
    except OSError as error:
        raise SetupError(f"Cannot write in {state.root}: {error.strerror}. Check the disk.") from None
    with recording(state, settings) as (journal, _):
        for name, loss in given_up.items():
            journal.event("key_given_up", caller=operator_name(), name=name, cause=loss)
    return list(given_up.values())


def acknowledge_doubts(state: StateDirectory, settings: Audit) -> list[Doubt]:
    """Records that the operator accepts each doubt that `verify` has now, and returns those."""
    _, doubts = survey(state, load_key(settings, state, create=False))
    if not doubts:
        return []
    with recording(state, settings) as (journal, shipper):
        try:
            for doubt in doubts:
                # The gateway wrote this text, and `verify` would not know a place that had been masked.
                record = {"caller": operator_name(), "name": doubt.place, "cause": doubt.cause}
                journal.record(ACKNOWLEDGED.encode(), fields(record))
        except JournalUnavailable as error:
            raise SetupError(f"Cannot record this in the audit journal: {error}. Mend that, and try again.") from None
    if shipper and shipper.failure:
        raise SetupError(f"This is recorded in {state.root}, but not yet in the cluster: {shipper.failure}")
    return doubts
