"""What changed in a server's tree of packages."""

from collections.abc import Iterator

from gateway.protocol.offer import Tree


def tree_changes(old: Tree | None, new: Tree | None) -> Iterator[str]:
    if old == new:
        return
    if old and new:
        yield f"~ packages of {old.spec}" + (f" -> {new.spec}" if old.spec != new.spec else "")
        yield from _package_changes(old, new)
    elif old:
        yield f"- packages of {old.spec}"
    elif new:
        yield f"+ packages of {new.spec}: {len(new.packages)} with hashes"
    if new and new.constraints != (old.constraints if old else ()):
        yield f"  constraints: {', '.join(new.constraints) or 'none'}"
    if new and (scripted := with_install_scripts(new)):
        yield f"  ! install scripts, which run only with `install_scripts`: {', '.join(scripted)}"


def with_install_scripts(tree: Tree) -> list[str]:
    return [name for name, entry in tree.packages.items() if entry.get("hasInstallScript")]


def _package_changes(old: Tree, new: Tree) -> Iterator[str]:
    for name in sorted(old.packages.keys() | new.packages.keys()):
        before, after = old.packages.get(name), new.packages.get(name)
        if before is None or after is None:
            yield f"    {'+' if after else '-'} {name} {(after or before or {}).get('version')}"
        elif before.get("version") != after.get("version"):
            yield f"    ~ {name} {before.get('version')} -> {after.get('version')}"
        elif any(before.get(key) != after.get(key) for key in ("integrity", "hashes")):
            yield f"    ! {name} {after.get('version')} has the same version and other hashes"
