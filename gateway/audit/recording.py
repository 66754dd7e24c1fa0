"""A process's journal, from its first record until its last is where readers look for it."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from gateway.audit.chain import load_key
from gateway.audit.damage import DAMAGED
from gateway.audit.journal import Journal
from gateway.config.schema import Audit
from gateway.store.state import StateDirectory

if TYPE_CHECKING:
    from gateway.audit.shipping import Shipper

log = logging.getLogger(__name__)


@contextmanager
def recording(state: StateDirectory, settings: Audit) -> Iterator[tuple[Journal, "Shipper | None"]]:
    key, shipper, was_unmarked = load_key(settings, state, create=True), None, False
    with ExitStack() as stack:
        if state.cluster:
            from gateway.audit.shipping import Shipper

            shipper, was_unmarked = Shipper(state, settings.forward), state.mark_clustered()
            stack.callback(shipper.close)
        journal = stack.enter_context(closing(Journal(state, key, settings.file_size)))
        if was_unmarked:
            log.warning("The marker `clustered` in %s was deleted, and is made again", state.root)
            journal.event(DAMAGED.decode(), name="clustered", cause="clustered was deleted, and is made again")
        if shipper:
            shipper.start(journal.chain)
        yield journal, shipper
