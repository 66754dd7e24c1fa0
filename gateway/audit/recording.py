"""A process's journal, from its first record until its last is where readers look for it."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from gateway.audit.chain import load_key
from gateway.audit.journal import Journal
from gateway.config.schema import Audit
from gateway.store.state import StateDirectory

if TYPE_CHECKING:
    from gateway.audit.shipping import Shipper


@contextmanager
def recording(state: StateDirectory, settings: Audit) -> Iterator[tuple[Journal, "Shipper | None"]]:
    key, shipper = load_key(settings, state, create=True), None
    with ExitStack() as stack:
        if state.cluster:
            from gateway.audit.shipping import Shipper

            state.mark_clustered()
            (shipper := Shipper(state)).start()
            stack.callback(shipper.close)
        yield stack.enter_context(closing(Journal(state, key, settings.file_size))), shipper
