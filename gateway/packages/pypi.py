"""Packages from PyPI. A locked tree is a set of requirements with hashes, and markers for every platform."""

import os
import re
import sys
from collections.abc import Iterable
from importlib.metadata import Distribution, distributions
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

from gateway.config.supply import Spec
from gateway.packages.installers import PackageError, run_installer
from gateway.protocol.offer import Tree

_OLDEST_PYTHON = "3.11"
_THIS_PYTHON = "{}.{}".format(*sys.version_info)
_PIN = re.compile(r"(?P<name>[\w.-]+)==(?P<version>[^\s;]+)\s*(?:;(?P<marker>.*))?")


async def newest_version(spec: Spec, scratch: Path) -> str:
    packages = await _compile(spec, scratch, _THIS_PYTHON, "--no-deps", "--no-build")
    return str(next(iter(packages.values()))["version"])


def version_order(version: str) -> Version:
    return Version(version)


async def resolve(spec: Spec, scratch: Path, scripts: bool, constraints: tuple[str, ...]) -> Tree:
    (held := scratch / "constraints.in").write_text("".join(f"{Spec.parse('pypi', text)}\n" for text in constraints))
    options = ["--universal", "--generate-hashes", "--constraints", held.as_uri(), *_building(scripts)]
    try:
        python, packages = _OLDEST_PYTHON, await _compile(spec, scratch, _OLDEST_PYTHON, *options)
    except PackageError:
        if _THIS_PYTHON == _OLDEST_PYTHON:
            raise
        python, packages = _THIS_PYTHON, await _compile(spec, scratch, _THIS_PYTHON, *options)
    return Tree(registry="pypi", spec=str(spec), constraints=constraints, python=python, packages=packages)


async def install(spec: Spec, tree: Tree, folder: Path, scripts: bool) -> None:
    if tree.python and sys.version_info < tuple(map(int, tree.python.split("."))):
        raise PackageError(f"it is locked for Python {tree.python} and later. Run Wicket on such a Python")
    requirements = folder / "requirements.txt"
    await _uv("venv", "--relocatable", "--no-project", "--allow-existing", "--python", sys.executable, str(folder))
    requirements.write_text("".join(_requirement(*item) for item in tree.packages.items()))
    # Copied, because a link would let one server change uv's cache and with it every other tree.
    options = ["--require-hashes", "--no-deps", "--link-mode=copy", "--compile-bytecode", *_building(scripts)]
    await _uv("pip", "install", "--python", str(folder), "--requirements", str(requirements), *options)


def programs(spec: Spec, tree: Tree, folder: Path) -> tuple[Path, list[str]]:
    names = {
        point.name
        for distribution in _installed(spec, folder)
        for point in distribution.entry_points.select(group="console_scripts")
    }
    return folder / ("Scripts" if os.name == "nt" else "bin"), sorted(names) or [canonicalize_name(spec.name)]


def own_files(spec: Spec, folder: Path) -> set[str]:
    files = (str(file.locate()) for distribution in _installed(spec, folder) for file in distribution.files or ())
    return {Path(os.path.relpath(file, folder)).as_posix() for file in files}


def receipts(folder: Path) -> list[Path]:
    return [record for library in _libraries(folder) for record in library.glob("*.dist-info/RECORD")]


def _libraries(folder: Path) -> list[Path]:
    return [path for pattern in ("lib/*/site-packages", "Lib/site-packages") for path in folder.glob(pattern)]


def _installed(spec: Spec, folder: Path) -> Iterable[Distribution]:
    return distributions(name=spec.name, path=list(map(str, _libraries(folder))))


def _building(scripts: bool) -> list[str]:
    return [] if scripts else ["--no-build"]


def _requirement(key: str, entry: dict[str, Any]) -> str:
    marker = f" ; {entry['marker']}" if "marker" in entry else ""
    hashes = "".join(f" --hash={digest}" for digest in entry["hashes"])
    return f"{key.partition('==')[0]}=={entry['version']}{marker}{hashes}\n"


async def _compile(spec: Spec, scratch: Path, python: str, *options: str) -> dict[str, dict[str, Any]]:
    (wanted := scratch / "wanted.in").write_text(str(spec))
    plain = ("--no-header", "--no-annotate", "--python", sys.executable, "--python-version", python)
    text = await _uv("pip", "compile", str(wanted), *plain, *options)
    packages: dict[str, dict[str, Any]] = {}
    for line in re.sub(r"\\\r?\n", " ", text).splitlines():
        requirement, *hashes = (part.strip() for part in line.split("--hash="))
        if not requirement or requirement.startswith(("#", "-")):
            continue
        if not (pin := _PIN.fullmatch(requirement)):
            raise PackageError(f"{requirement.split()[0]} is not from the registry. Install it yourself; use `command`")
        # Platforms may need different versions of one package.
        key = pin["name"] if pin["name"] not in packages else f"{pin['name']}=={pin['version']}"
        marker = {"marker": pin["marker"].strip()} if pin["marker"] else {}
        packages[key] = {"version": pin["version"], **marker, "hashes": hashes}
    return packages


async def _uv(*arguments: str) -> str:
    advice = (
        "Check the package's name, version and `constraints`, and uv's index and proxy settings. "
        "A package without a wheel needs `install_scripts: true`"
    )
    # An empty folder, so that the settings of a project around the state directory do not apply.
    with TemporaryDirectory() as nowhere:
        argv = [find_uv_bin(), "--quiet", "--color=never", "--no-python-downloads", *arguments]
        return await run_installer(argv, Path(nowhere), advice)
