"""Refusing to lock a server whose code can change from one start to the next."""

import json
import re

from gateway.config.problems import Problem
from gateway.config.servers import Server
from gateway.config.supply import Spec
from gateway.packages.installers import PackageError
from gateway.packages.registries import pinned
from gateway.packages.runners import Fetched, Run, find_runs


async def unpinned(name: str, settings: Server) -> list[Problem]:
    if spec := Spec.of(settings):
        if spec.is_exact:
            return []
        fix = f"Write `{spec.registry}: {json.dumps(await _pinned_form(spec))}`."
        return [Problem(("servers", name, spec.registry), f"{spec} is not an exact version. {fix}")]
    return [
        Problem(
            ("servers", name, "command"),
            f"`{run.runner}` would run whatever {fetched.text} is on the day. {await _fix(run, fetched)}",
        )
        for run in find_runs([settings.command, *settings.args] if settings.command else [])
        for fetched in (run.package, *run.extras)
        if not fetched.is_pinned
    ]


async def _fix(run: Run, fetched: Fetched) -> str:
    if fetched.source == "image":
        image = re.sub(r":[\w.-]+$", "", fetched.text)
        return f"Write {image}@sha256:DIGEST; `{run.runner.split()[0]} images --digests {image}` shows the digest."
    if fetched.spec is None:
        return "Add the full hash of a commit to its address."
    exact = await _pinned_form(fetched.spec)
    if not run.is_one_package:
        return f"Write {exact}."
    entry = {fetched.source: exact, "bin": run.bin, "args": run.args}
    fields = ", ".join(f"{key}: {json.dumps(value)}" for key, value in entry.items() if value)
    return f"Write {exact}, or lock its dependencies too with `{{{fields}}}`."


async def _pinned_form(spec: Spec) -> str:
    try:
        return str(await pinned(spec))
    except PackageError:
        return str(spec.at("VERSION"))
