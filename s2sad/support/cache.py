"""The disk cache of adjoints and compiled code.

The cache only ever saves time: an entry that is missing, damaged or not the user's own is a miss,
and a folder that cannot be written stores nothing.
"""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from s2sad.support.failures import pass_on_interruption
from s2sad.support.identity import FOLDER

SIZE_LIMIT = 256 << 20
_SUFFIX = ".kernel"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_unchecked = SIZE_LIMIT  # bytes written since the folder was trimmed; a first write trims it


def directory() -> Path:
    if chosen := os.environ.get("S2SAD_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "s2sad")


@cache
def _installation() -> bytes:
    """Hash s2sad's own source, and the versions of Python and NumPy."""
    digest = hashlib.sha256(f"{sys.version} {np.__version__}".encode())
    if archive := getattr(__spec__.loader, "archive", None):  # imported from a zip file
        digest.update(Path(archive).read_bytes())
    for folder, folders, names in os.walk(FOLDER):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith((".py", ".pyc")):
                with open(os.path.join(folder, name), "rb") as file:
                    digest.update(file.read())
    return digest.digest()


def make_key(*parts: str) -> str:
    """Name an entry by all that it depends on. The installation is always a part."""
    return hashlib.sha256(_installation() + repr(parts).encode()).hexdigest()[:40]


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _is_private(status: os.stat_result) -> bool:
    """Tell whether nobody else could have written an entry, which is machine code."""
    return not hasattr(os, "geteuid") or (
        status.st_uid == os.geteuid() and not status.st_mode & 0o022
    )


@contextmanager
def _ignoring_the_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        pass_on_interruption(error)  # a `TimeoutError` is an `OSError` too


def read(key: str) -> bytes | None:
    path = directory() / (key + _SUFFIX)
    data = b""
    with _ignoring_the_disk(), open(path, "rb") as file:
        data = file.read() if _is_private(os.fstat(file.fileno())) else b""
    payload = data[_CHECKSUM_BYTES:]
    if data[:_CHECKSUM_BYTES] != _checksum(key, payload):
        return None
    with _ignoring_the_disk():
        os.utime(path)  # the entries used longest ago go first
    return payload


def write(key: str, payload: bytes) -> None:
    folder = directory()
    draft = folder / f"{key}.{os.urandom(6).hex()}{_SUFFIX}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(_checksum(key, payload) + payload)
        os.replace(draft, folder / (key + _SUFFIX))
    except OSError as error:
        _remove(draft)
        pass_on_interruption(error)
    else:
        _trim_now_and_then(len(payload))


def entries() -> dict[Path, os.stat_result]:
    found = {}
    with _ignoring_the_disk():
        for path in directory().glob("*" + _SUFFIX):
            with _ignoring_the_disk():  # another process may have removed it
                found[path] = path.stat()
    return found


def clear() -> int:
    """Remove every entry, and return how many there were."""
    return sum(map(_remove, entries()))


def _remove(path: Path) -> bool:
    with _ignoring_the_disk():
        path.unlink()
        return True
    return False


def _trim_now_and_then(written: int) -> None:
    """Remove the oldest entries, once enough has been written.

    Listing a full folder takes longer than compiling a kernel, so not every write does it.
    """
    global _unchecked
    _unchecked += written
    if _unchecked < SIZE_LIMIT // 256:
        return
    _unchecked, room = 0, SIZE_LIMIT
    for path, status in sorted(entries().items(), key=lambda entry: -entry[1].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            _remove(path)
