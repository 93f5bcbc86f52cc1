"""The folders that keep compiled kernels between processes. Imports no Numba, so asking is cheap.

Each file starts with a checksum, since damaged machine code would crash the process that loads it. A file
that cannot be read or written counts as absent.
"""

import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Event

import platformdirs

PACKAGE = Path(__file__).parents[1]
WRITE_FAILED = Event()
_USER = getattr(os, "getuid", int)()  # Windows has a temporary folder for each user, and reports owner 0


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def inlined_sources() -> list[Path]:
    """The layers from ``kernels`` down, which are all that a kernel can take code or constants from."""
    layers = "kernels/**/*", "growth/**/*", "formulas/*", "runtime/*", "tree", "problem"
    return [path for layer in layers for path in sorted(PACKAGE.glob(f"{layer}.py"))]


@cache
def source_digest() -> str:
    """Changes with any code that a kernel may inline. A zipped or frozen package goes by its file's time."""
    source = b"".join(path.read_bytes() for path in inlined_sources())
    bundle = getattr(__spec__.loader, "archive", sys.executable)
    return digest(sys.implementation.cache_tag, source or os.path.getmtime(bundle))


@cache
def roots() -> list[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(os.path.abspath(chosen))]
    return [PACKAGE / "__pycache__", platformdirs.user_cache_path("gputree", appauthor=False)]


def folders(create: bool = False) -> Iterator[Path]:
    """Where kernels may be, best first. The last is temporary, and stands in if the others are read-only."""
    for root in roots():
        yield root / f"gputree-{source_digest()}"
    with suppress(OSError):
        spare = Path(tempfile.gettempdir(), f"gputree-{digest(source_digest(), roots(), _USER)}")
        if create:
            spare.mkdir(0o700, exist_ok=True)
        if spare.lstat().st_uid == _USER:  # another user's files could hold any code
            yield spare


def read_file(path: Path) -> bytes | None:
    with suppress(OSError):
        content = path.read_bytes()
        if content[:32] == hashlib.sha256(content[32:]).digest():
            return content[32:]
    return None


def read(name: str) -> bytes | None:
    found = (read_file(folder / name) for folder in folders())
    return next((content for content in found if content is not None), None)


def write(name: str, content: bytes) -> Path | None:
    """Return the folder that took the file. Other processes see all of it or none."""
    for folder in folders(create=True):
        draft = folder / f"{os.urandom(8).hex()}.tmp"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            return draft.replace(folder / name).parent
        except OSError:
            with suppress(OSError):
                draft.unlink()
    WRITE_FAILED.set()
    return None


def remove(name: str) -> None:
    for folder in folders():
        with suppress(OSError):
            (folder / name).unlink()
