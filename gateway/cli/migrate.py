"""`wicket migrate`."""

from pathlib import Path

import click

from gateway.cli.common import config_option, counted, load_setup, say
from gateway.config.problems import SetupError


@click.command()
@config_option
def migrate(path: Path) -> None:
    """Move what one process stored into the cluster's database, and ship any journal left in the state directory."""
    from gateway.store.state import open_state

    config = load_setup(path).config
    if config.cluster is None:
        raise SetupError(f"{path} has no `cluster`. Add one that names the database, and run this again.")
    from gateway.store.moving import move_to_cluster

    state = open_state(config)
    moved = move_to_cluster(state)
    from gateway.audit.shipping import Shipper

    Shipper(state).ship()
    if moved is None:
        return say("There is nothing to move, and the journal is shipped.")
    say(f"Moved the keys, the journal, and {', '.join(counted(count, noun) for noun, count in moved.items())}.")
    return say(f"The old files are in {state.root / 'moved'}. Delete that once the replicas work.")


COMMANDS = (migrate,)
