"""Packages from npm. A locked tree is the `packages` of a package-lock.json, less its addresses."""

import json
import shutil
from pathlib import Path
from typing import Any

from gateway.config.supply import Spec
from gateway.packages.installers import PackageError, WrongHash, run_installer
from gateway.packages.manifest import files_in
from gateway.protocol.offer import Tree

_MODULES = "node_modules/"
_NOT_NEEDED = ("license", "funding", "deprecated", "engines")
# Spelled out, so that a user's .npmrc cannot change the shape of the tree.
_OPTIONS = (
    "--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error", "--global=false", "--package-lock",
    "--lockfile-version=3", "--omit-lockfile-registry-resolved", "--install-strategy=hoisted", "--bin-links",
    "--legacy-peer-deps=false", "--include=optional", "--include=peer",
)  # fmt: skip


async def newest_version(spec: Spec, scratch: Path) -> str:
    found = json.loads(await _npm(scratch, "view", "--json", str(spec), "version") or "[]")
    if not found:
        raise PackageError(f"the registry has no {spec}. Check the name and version")
    return str(max(found, key=version_order) if isinstance(found, list) else found)


def version_order(version: str) -> tuple[object, ...]:
    """By Semantic Versioning: a pre-release comes before its release, and its numbers before its words."""
    release, _, early = version.partition("+")[0].partition("-")
    labels = [(0, int(label)) if label.isdigit() else (1, label) for label in early.split(".")]
    return [int(number) for number in release.split(".")], not early, labels


async def resolve(spec: Spec, scratch: Path, scripts: bool, constraints: tuple[str, ...]) -> Tree:
    _write_manifest(spec, constraints, scratch)
    await _npm(scratch, "install", "--package-lock-only", "--ignore-scripts")
    entries = json.loads((scratch / "package-lock.json").read_bytes())["packages"]
    packages = {
        place.removeprefix(_MODULES): {key: value for key, value in entry.items() if key not in _NOT_NEEDED}
        for place, entry in entries.items()
        if place
    }
    _require_hashes(packages)
    return Tree(registry="npm", spec=str(spec), constraints=constraints, packages=packages)


async def install(spec: Spec, tree: Tree, folder: Path, scripts: bool) -> None:
    _require_hashes(tree.packages)
    # From version 12, npm runs the scripts of only those packages that the manifest names.
    names = (entry.get("name") or place.rpartition(_MODULES)[2] for place, entry in tree.packages.items())
    manifest = _write_manifest(spec, tree.constraints, folder, allowScripts=dict.fromkeys(names, scripts))
    entries = {"": manifest} | {_MODULES + place: entry for place, entry in tree.packages.items()}
    (folder / "package-lock.json").write_text(json.dumps({"lockfileVersion": 3, "packages": entries}))
    try:
        await _npm(folder, "ci", f"--ignore-scripts={str(not scripts).lower()}")
    except WrongHash as error:
        # npm names the hash, but not the package.
        named = (place for place, entry in tree.packages.items() if f"wanted {entry.get('integrity')}" in str(error))
        raise WrongHash(f"{next(named, spec)}: {error}") from None


def programs(spec: Spec, tree: Tree, folder: Path) -> tuple[Path, list[str]]:
    return folder / _MODULES / ".bin", list(tree.packages.get(spec.name, {}).get("bin", ()))


def own_files(spec: Spec, folder: Path) -> set[str]:
    package = f"{_MODULES}{spec.name}/"
    return {name for name, _ in files_in(folder, package) if _MODULES not in name.removeprefix(package)}


def receipts(folder: Path) -> list[Path]:
    return list(folder.glob(f"{_MODULES}.package-lock.json"))


def _write_manifest(spec: Spec, constraints: tuple[str, ...], folder: Path, **more: object) -> dict[str, Any]:
    held = filter(None, (Spec.parse("npm", text) for text in constraints))
    manifest = {
        "name": "wicket-server",
        "dependencies": {spec.name: spec.wanted.removeprefix("@")},
        "overrides": {each.name: each.wanted.removeprefix("@") for each in held},
        **more,
    }
    (folder / "package.json").write_text(json.dumps(manifest))
    return manifest


def _require_hashes(packages: dict[str, dict[str, Any]]) -> None:
    for place, entry in packages.items():
        # A bundled package is inside its parent's archive.
        if "resolved" in entry or not (entry.get("integrity") or entry.get("inBundle")):
            raise PackageError(
                f"{place} does not come from the registry with a hash. Install the server yourself and use `command`"
            )


async def _npm(folder: Path, *arguments: str) -> str:
    npm = shutil.which("npm")
    if npm is None:
        raise PackageError("npm was not found. Install Node.js, and put it on the PATH")
    advice = "Check the package's name, version and `constraints`, and npm's registry and proxy settings"
    return await run_installer([npm, *arguments, f"--prefix={folder}", *_OPTIONS], folder, advice)
