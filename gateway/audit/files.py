"""Reading a journal file from any position, whether or not it has been compressed.

A compressed file is ordinary gzip, in blocks that each stand alone. Its first header lists where they start.
"""

import gzip
import io
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, Final, cast

# What reading a damaged file raises.
UNREADABLE: Final = (OSError, EOFError, zlib.error, struct.error)

_BLOCK = 1 << 16
# A gzip header has room for 65,535 bytes.
_MAX_BLOCKS = 8000
_HEADER = struct.Struct("<10sH2sHQQ")
_MAGIC = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff"
_FIELD = b"WK"
_EMPTY_BODY = b"\x03" + bytes(9)
_GZIP = 31
# Deflate shrinks nothing further.
_BEST_RATIO = 1032
_CHUNK = 1 << 18


def compressed(path: Path) -> Path:
    return path.with_name(f"{path.name}.gz")


def open_file(path: Path) -> IO[bytes]:
    """`path` is the name before compression, and positions count the bytes before it."""
    try:
        return path.open("rb")
    except FileNotFoundError:
        file = compressed(path).open("rb")
    header = file.read(_HEADER.size)
    if len(header) == _HEADER.size and header.startswith(_MAGIC) and header[12:14] == _FIELD:
        size, block = _HEADER.unpack(header)[-2:]
        if block == _block_size(size) and size <= _BEST_RATIO * os.fstat(file.fileno()).st_size:
            return io.BufferedReader(_Blocks(file, size, block))
    # Compressed by another program, or its sizes are damaged: it reads the same, only slower.
    file.close()
    return cast(IO[bytes], gzip.open(compressed(path)))


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        with open_file(path) as file:
            return file.seek(0, os.SEEK_END)


def whole_lines(file: IO[bytes], position: int) -> Iterator[bytes]:
    """Many lines at a time. A last line that is still being written is left out."""
    file.seek(position)
    while chunk := file.read(_CHUNK):
        if not chunk.endswith(b"\n"):
            chunk += file.readline()
        if not chunk.endswith(b"\n"):
            if whole := chunk[: chunk.rfind(b"\n") + 1]:
                yield whole
            return
        yield chunk


def compress(path: Path) -> Iterator[None]:
    """Pauses after each block. The original stays until its copy is on disk. One process may do this at a time."""
    draft, size = path.with_name(".compressing"), path.stat().st_size
    block = _block_size(size)
    table = struct.Struct(f"<{-(-size // block) + 1}Q")
    try:
        with path.open("rb") as source, open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as to:
            to.write(_HEADER.pack(_MAGIC, table.size + 20, _FIELD, table.size + 16, size, block))
            to.write(bytes(table.size) + _EMPTY_BODY)
            starts = [to.tell()]
            for _ in range(0, size, block):
                starts.append(starts[-1] + to.write(zlib.compress(source.read(block), 2, _GZIP)))
                yield
            to.seek(_HEADER.size)
            to.write(table.pack(*starts))
            to.flush()
            os.fsync(to.fileno())
        draft.replace(compressed(path))
        path.unlink()
    finally:
        draft.unlink(missing_ok=True)


class InPieces(io.RawIOBase):
    """A file of which `piece_at` gives the stretch that holds a position, with where that starts."""

    def __init__(self, size: int, piece_at: Callable[[int], tuple[int, bytes]]) -> None:
        self._size = size
        self._piece_at = piece_at
        self._position = self._start = 0
        self._piece = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._start < len(self._piece):
            self._start, self._piece = self._piece_at(self._position)
        within = self._position - self._start
        part = self._piece[within : within + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)


class _Blocks(InPieces):
    def __init__(self, file: IO[bytes], size: int, block: int) -> None:
        super().__init__(size, partial(_block_at, file, block))
        self._file = file

    def close(self) -> None:
        self._file.close()
        super().close()


def _block_size(size: int) -> int:
    return max(_BLOCK, size // _MAX_BLOCKS + 1)


def _block_at(file: IO[bytes], block: int, position: int) -> tuple[int, bytes]:
    number = position // block
    file.seek(_HEADER.size + 8 * number)
    start, end = struct.unpack("<2Q", file.read(16))
    if not start < end <= min(start + 2 * block, os.fstat(file.fileno()).st_size):
        raise OSError("its table of blocks is damaged")
    file.seek(start)
    return number * block, zlib.decompress(file.read(end - start), _GZIP)
