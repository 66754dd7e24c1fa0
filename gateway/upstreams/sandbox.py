"""Turning a server's launch into one under bubblewrap."""

import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gateway.config.loading import Setup
from gateway.config.supply import Sandbox
from gateway.environment import trusted_certificates
from gateway.upstreams.mounts import Mounts, links_to, no_sandbox
from gateway.upstreams.processes import LastingFolders, Launch

# Not all of /etc, where a gateway that runs as root could read every secret.
_ETC = (
    "alternatives", "ca-certificates", "crypto-policies", "fonts", "group", "hosts", "ld.so.cache", "localtime",
    "mime.types", "nsswitch.conf", "os-release", "passwd", "pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem",
    "resolv.conf", "ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf",
)  # fmt: skip
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", *(f"/etc/{name}" for name in _ETC))
_INTERPRETERS = ("python", "pypy", "node")
# The kernel's limits count threads and reserved memory, so they are loose: they hold until the next measurement.
_THREADS_A_PROCESS = 256
_RESERVED_MEMORY = 2**30


def confine(launch: Launch, sandbox: Sandbox, setup: Setup, own: Path | None, folders: LastingFolders) -> Launch:
    """`own` is the server's installed tree."""
    if sys.platform != "linux":
        raise no_sandbox("a sandbox needs Linux. Remove `sandbox`, or run the gateway in a container")
    limits = _kernel_limits(sandbox)
    argv = [_tool("bwrap", "bubblewrap"), "--unshare-all", "--unshare-user", "--die-with-parent", "--cap-drop", "ALL"]
    argv += ["--share-net"] if sandbox.network else []

    read, write = (
        [setup.directory / Path(folders.fill(path)).expanduser() for path in paths]
        for paths in (sandbox.read, sandbox.write)
    )
    lasting = list(folders.used)
    write += [folder for folder in lasting if not any(path.is_relative_to(folder) for path in (*read, *write))]
    mounts = Mounts(setup.config.state_dir, _private_files(setup), sandbox.memory)
    mounts.grant(read, write, lasting)
    mounts.show_code([*map(Path, (*_SYSTEM, *limits[:1])), *([own] if own else []), *_program_files(launch)])
    mounts.show_code(_certificates())
    argv += mounts.arguments(launch.cwd)

    env = launch.env | {"HOME": "/tmp"} if launch.env.get("HOME") in (None, str(Path.home())) else dict(launch.env)
    for name in [name for name in env if name.startswith("LD_")]:
        # These would load code into bubblewrap itself, outside the sandbox.
        argv += ["--setenv", name, env.pop(name)]
    return replace(launch, argv=[*argv, "--", *limits, *launch.argv], env=env, sandbox=sandbox)


def _tool(name: str, package: str) -> str:
    if found := shutil.which(name):
        return found
    raise no_sandbox(f"{name} was not found. Install {package}")


def _kernel_limits(sandbox: Sandbox) -> list[str]:
    limits = [f"--data={2 * sandbox.memory + _RESERVED_MEMORY}"] if sandbox.memory else []
    limits += [f"--nproc={sandbox.processes * _THREADS_A_PROCESS}"] if sandbox.processes else []
    return [_tool("prlimit", "util-linux"), *limits, "--"] if limits else []


def _certificates() -> Iterator[Path]:
    """Of a folder, only the entries that are named as certificates are, since private keys may lie beside them."""
    for path in (Path(path) for paths in trusted_certificates().values() for path in paths):
        if path.is_dir():
            yield from filter(Path.is_file, (*path.glob("[0-9a-f]" * 8 + ".[0-9]"), *path.glob("*.crt")))
        else:
            yield path


def _private_files(setup: Setup) -> list[Path]:
    beside = [setup.path.absolute(), setup.lock_path.absolute(), setup.directory / ".env"]
    beside += [
        path for server in setup.config.servers.values() if server.tls and (path := server.tls.key or server.tls.cert)
    ]
    return [*beside, *_files_named_in(setup), *([setup.config.tls.key] if setup.config.tls else [])]


def _files_named_in(setup: Setup) -> list[Path]:
    names = re.findall(r"\$\{file:([^{}]*)\}", str(setup.document.data))
    return [setup.directory / Path(name).expanduser() for name in names]


def _program_files(launch: Launch) -> Iterator[Path]:
    """The program, what interprets it, and the script that an interpreter is given."""
    program = Path(launch.argv[0]).absolute()
    if program.name.startswith(_INTERPRETERS) and launch.argv[1:] and not launch.argv[1].startswith("-"):
        yield from (script for script in [launch.cwd / launch.argv[1]] if script.is_file())
    for file in filter(None, (program, _interpreter_of(program, launch.env.get("PATH")))):
        for step in (*links_to(file), file.resolve()):
            if (step.parent.parent / "pyvenv.cfg").is_file():
                yield step.parent.parent
                yield from _with_libraries(step.with_name("python"))
        yield from (file, *_with_libraries(file))


def _with_libraries(program: Path) -> Iterator[Path]:
    if (real := program.resolve()).name.startswith(_INTERPRETERS):
        yield from (program, real.parent.parent / "lib")


def _interpreter_of(program: Path, search_path: str | None) -> Path | None:
    with program.open("rb") as file:
        line = file.readline(256).decode(errors="replace")
    words = [word for word in line[2:].split() if not word.startswith("-")] if line.startswith("#!") else []
    name = next((word for word in words if Path(word).name != "env"), "")
    # The server may be able to rewrite this line, so it cannot name just any file.
    found = Path(name).name.startswith(_INTERPRETERS) and shutil.which(name, path=search_path)
    return Path(found) if found else None
