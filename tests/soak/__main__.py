"""`make soak`."""

import secrets
import shutil
import sys
import tempfile
from pathlib import Path

import click

from gateway.config.units import parse_duration
from tests.soak.levels import Levels
from tests.soak.run import soak

_FAULTS_SHOWN = 30


@click.command()
@click.option("--duration", type=parse_duration, default="20m", show_default=True, help="Of the load, such as 90s.")
@click.option("--seed", type=int, default=lambda: secrets.randbelow(10**6), help="Default: a new one.")
def main(duration, seed):
    """Run a gateway under load and mishaps, and check that it stays steady."""
    folder = Path(tempfile.mkdtemp(prefix="wicket-soak-"))
    click.echo(f"Soaking for {duration:g} s with seed {seed}, in {folder}", err=True)
    report = soak(folder, duration, seed)
    for name, total in sorted(report.ledger.totals.items()):
        click.echo(f"{name.replace('_', ' '):<36}{total:>12,}")
    click.echo("\n" + " " * 12 + "".join(f"{name:>13}" for name in Levels._fields))
    for moment, levels in report.levels.items():
        click.echo(f"{moment:<12}" + "".join(f"{level:>13}" for level in levels))
    if faults := report.ledger.faults:
        click.echo("\n".join(["", *faults[:_FAULTS_SHOWN]]))
        sys.exit(f"Faults: {len(faults)}. The log and the journal are kept in {folder}.")
    shutil.rmtree(folder)
    click.echo("\nNo fault.")


main()
