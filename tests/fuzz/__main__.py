"""`make fuzz`."""

import math
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from gateway.config.units import parse_duration
from tests.fuzz.target import all_targets

_KEPT = Path(".cache/fuzz").absolute()
# Tokens that mutation would take long to come upon, as the parsers that know them are in C.
_WORDS = Path(__file__).with_name("words.dict")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(all_targets())))
@click.option("--duration", type=parse_duration, default="30s", show_default=True, help="For each target.")
def main(names, duration):
    """Fuzz these targets, or all. Each run goes on from the inputs that earlier ones kept."""
    failed = [name for name in names or all_targets() if not _holds(name, duration)]
    sys.exit(f"See the log and the input of {', '.join(failed)} in {_KEPT}." if failed else 0)


def _holds(name, seconds):
    (corpus := _KEPT / name / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(all_targets()[name].seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = {
        "max_total_time": math.ceil(seconds),
        "max_len": 4096,
        "timeout": 10,
        "dict": _WORDS,
        "artifact_prefix": f"{corpus.parent}/",
        "print_final_stats": 1,
    }
    arguments = [name, corpus, *(f"-{option}={value}" for option, value in options.items())]
    log_path, started = corpus.with_name("log"), time.monotonic()
    # libFuzzer ends its process without letting it clean up.
    with log_path.open("w") as log, tempfile.TemporaryDirectory() as temporary:
        command, env = [sys.executable, "-m", "tests.fuzz.engine", *arguments], os.environ | {"TMPDIR": temporary}
        status = subprocess.run(command, stdout=log, stderr=log, env=env).returncode
    runs = sum(map(int, re.findall(rb"number_of_executed_units: (\d+)", log_path.read_bytes())))
    click.echo(f"{name:<18}{time.monotonic() - started:>6.0f} s{runs:>12,} runs  {'FAILED' if status else 'ok'}")
    return status == 0


main()
