"""Where disposable files live, and how any file is replaced without a half-written state."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO

import platformdirs


def cache_folder(part: str) -> Path:
    """A subfolder of $BAYES_ESR_CACHE or of the user's cache folder. It may not exist yet."""
    return Path(os.environ.get("BAYES_ESR_CACHE") or platformdirs.user_cache_dir("bayes_esr")) / part


@cache
def source_digest(*packages: str) -> str:
    """Changes with the code of these subpackages, so that no cached file outlives the code that made it."""
    files = sorted(path for package in packages for path in (Path(__file__).parent / package).glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
