"""Where disposable files live, how their size is bounded, and how any file is replaced without a half-written state."""

import hashlib
import os
import re
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import platformdirs

_CHECKSUM_BYTES = 32
_OUR_FILES = re.compile("[0-9a-f]{20}")  # every name that this package gives to a cached file holds a digest


def cache_folder(part: str) -> Path:
    """Return a subfolder of $BAYES_ESR_CACHE or of the user's cache folder. It may not exist yet."""
    return Path(os.environ.get("BAYES_ESR_CACHE") or platformdirs.user_cache_dir("bayes_esr")) / part


@cache
def source_digest(*packages: str) -> str:
    """Return a digest of the code of these subpackages, or of the whole package if none is named."""
    files = sorted(path for package in packages or [""] for path in (Path(__file__).parent / package).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is complete."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_entry(path: Path, content: bytes) -> None:
    """Keep `content` in the cache, compressed and with a checksum. Nothing is kept if the disk refuses it."""
    packed = zlib.compress(content, 1)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write(_checksum(path, packed) + packed)


def read_entry(path: Path) -> bytes | None:
    """Return what `write_entry` kept at `path`, or None if the file is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    if stored[:_CHECKSUM_BYTES] != _checksum(path, stored[_CHECKSUM_BYTES:]):
        return None
    mark_used(path)
    return zlib.decompress(stored[_CHECKSUM_BYTES:])


def _checksum(path: Path, packed: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + packed).digest()


def mark_used(path: Path) -> None:
    """Make this the last file that `evict` would delete."""
    with suppress(OSError):
        os.utime(path)


def evict(parts: tuple[str, ...], limit: int) -> None:
    """Delete the least recently used files of these subfolders, until they hold `limit` bytes or only one file."""
    files = []
    for part in parts:
        with suppress(OSError), os.scandir(cache_folder(part)) as entries:
            for entry in entries:
                with suppress(OSError):  # another process may be evicting too
                    if _OUR_FILES.search(entry.name) and entry.is_file():
                        files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    excess = sum(size for _, size, _ in files) - limit
    for _, size, path in sorted(files)[:-1]:
        if excess <= 0:
            return
        with suppress(OSError):
            os.unlink(path)
        excess -= size
