"""The `.env` beside the configuration. Its values fill variables there, and go nowhere else."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class EnvFile:
    path: Path
    values: dict[str, str]
    # Why `values` may be incomplete. It matters only to a command that needs a variable which is missing.
    fault: str | None = None


def env_file_in(directory: Path) -> EnvFile:
    return read_env_file(directory / ".env")


def read_env_file(path: Path) -> EnvFile:
    try:
        # A folder of this name is often a Python environment.
        if not path.is_file():
            return EnvFile(path, {})
        from dotenv.parser import parse_stream

        with path.open(encoding="utf-8-sig") as file:
            lines = list(parse_stream(file))
    except (OSError, UnicodeError) as error:
        return EnvFile(path, {}, f"cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8')}")
    faults = (f"line {line.original.line} of {path} is not NAME=value" for line in lines if line.error)
    return EnvFile(
        path, {line.key: line.value for line in lines if line.key and line.value is not None}, next(faults, None)
    )


def assignment(name: str, value: str) -> str:
    escapes = {ord("\\"): "\\\\", ord('"'): '\\"', ord("\n"): "\\n", ord("\r"): "\\r"}
    # Single quotes also keep a `$` as it is for a shell that reads the file.
    is_plain = "'" not in value and value == value.translate(escapes)
    return f"{name}='{value}'\n" if is_plain else f'{name}="{value.translate(escapes)}"\n'
