"""The bytes and hashes of active values, by which caches recognise them.

Equal fingerprints are a comparison that ties. It is harmless if both were taken from values that
move together, and not if one was left by an earlier call. Dicts and tuples compare their items out
of sight, so a fingerprint is of a subclass of `int`, `str` or `bytes` that reports a match itself.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sad.interpreter.handlers import Args, Keywords, call_as_is, handles
from s2sad.interpreter.packages import package_of
from s2sad.interpreter.saved import is_path
from s2sad.interpreter.taint import given_to
from s2sad.rules.comparisons import TESTS
from s2sad.runtime.reach import reachable
from s2sad.runtime.structure import is_leaf

if TYPE_CHECKING:
    from s2sad.interpreter.recording import Recording

HASHING = frozenset(
    {"hashlib", "_hashlib", "_blake2", "_md5", "_sha1", "_sha2", "_sha3", "_sha256", "_sha512"}
    | {"zlib", "binascii"}
)
_SHORTEST, _LONGEST = 6, 64  # of a mark, which shows that other data contains a fingerprint
_MOST_MARKS = 256  # of the latest fingerprints
_LARGEST_COUNT = 2**20  # a larger integer that is made from a fingerprint is taken for a hash
_owners: dict[int, Fingerprints] = {}  # by the identity of each that a running call has taken


class Fingerprints:
    """The fingerprints that one call has taken."""

    def __init__(self, run: Recording) -> None:
        self._run = run
        self.taken: list[Any] = []  # with the objects, such as hashers, that were given one
        self._marks: dict[bytes, None] = {}
        self._sources: dict[int, Sequence[Any]] = {}  # by the hash of a fingerprint
        self._coinciding: list[tuple[Any, Any]] = []  # values whose fingerprints are equal
        self._is_muted = False

    def close(self) -> None:
        for value in self.taken:
            _owners.pop(id(value), None)
        self.taken, self._sources, self._coinciding = [], {}, []

    def __contains__(self, value: Any) -> bool:
        return _owners.get(id(value)) is self

    def take(self, result: Any, hashed: Any) -> Any:
        """Return the fingerprint that a call has made of some values, active or not."""
        run = self._run
        leaves = [value for value in reachable([hashed], ()) if is_leaf(value)]
        is_active = any(map(run.slot_of, leaves))
        key = hash(result) if type(result) in _CLASSES else hash(tuple(map(_bits, leaves)))
        if is_active or key in self._sources:
            leaves = [run.call(np.array, x) if isinstance(x, np.ndarray) else x for x in leaves]
            if (earlier := self._sources.setdefault(key, leaves)) is not leaves:
                self._coinciding += zip(earlier, leaves)
            return self.derived(result)
        return result

    def derived(self, value: Any) -> Any:
        """Return a value that was computed from a fingerprint as one itself."""
        if type(value) in _CLASSES:
            for mark in _marks_of(value):
                if len(mark) >= _SHORTEST:
                    self._marks[mark[:_LONGEST]] = None
            while len(self._marks) > _MOST_MARKS:
                del self._marks[next(iter(self._marks))]
            value = _CLASSES[type(value)](value)
        elif value is None or isinstance(value, bool | type) or value is NotImplemented:
            return value
        self.taken.append(value)
        _owners[id(value)] = self
        self._run.notes.setdefault(id(value), ())  # not active, but a piece would lose sight of it
        return value

    def is_derived(self, value: Any) -> bool:
        if value in self:
            return True
        if type(value) in (list, tuple):
            return any(map(self.is_derived, value))
        if type(value) is np.ndarray and value.dtype.kind in "iu":
            value = value.tobytes()
        elif is_path(value):
            value = str(value).encode(errors="replace")
        return type(value) is bytes and any(mark in value for mark in self._marks)

    def in_text(self, text: Any, parts: Args) -> Any:
        """Return text as a fingerprint if it shows one, as `f"{digest}.npy"` does."""
        is_derived = self.taken and type(text) is str and self.is_derived(parts)
        return self.derived(text) if is_derived else text

    def after_call(self, callee: Any, args: Args, keywords: Keywords, result: Any) -> Any:
        """Follow fingerprints through a call that could reach nothing active."""
        given = given_to(callee, args, keywords)
        is_hashing = package_of(callee) in HASHING
        is_of_text = is_hashing and self._run.text_taint.is_shown(given)
        if not (is_of_text or any(map(self.is_derived, given))):
            return result
        if result is None and (is_hashing or getattr(callee, "__name__", "") == "update"):
            self.derived(given[0])
        elif type(result) is int:
            is_count = abs(result) < _LARGEST_COUNT or getattr(callee, "__name__", "") == "write"
            return result if is_count and not is_hashing else self.derived(result)
        elif any(map(is_leaf, reachable([result], ()))):
            self._doubt()  # as when a file is named by a hash
            return result
        return self.derived(result)

    @contextmanager
    def muted(self) -> Iterator[None]:
        was_muted, self._is_muted = self._is_muted, True
        try:
            yield
        finally:
            self._is_muted = was_muted

    def matched(self, a: Any, b: Any) -> None:
        if self._is_muted:
            return
        if a not in self or b not in self:
            return self._doubt()
        coinciding, self._coinciding = self._coinciding, []
        for pair in coinciding:
            if np.shape(pair[0]) == np.shape(pair[1]):
                self._run.ties.compared(TESTS[np.array_equal], pair, True)

    def _doubt(self) -> None:
        self._run.ties.doubt(
            "a result may be remembered by content",
            f"The bytes or the hash of a value that depends on {self._run.variables} match "
            "something older than this call. What was kept with that counts as a constant.",
            "Clear the cache before the call.",
        )

    def refuse_arithmetic(self) -> None:
        self._run.refusals.refuse(
            "arithmetic on a hash",
            f"It was taken of a value that depends on {self._run.variables}, and jumps with "
            "every change of that.",
            "Use it only as a key, or to compare.",
        )


def _bits(leaf: Any) -> bytes:
    return np.asarray(leaf).tobytes()


def _marks_of(value: int | str | bytes) -> list[bytes]:
    if isinstance(value, int):
        return [b"%d" % value, b"%x" % value, (value % 2**64).to_bytes(8, "little")]
    return [value.encode(errors="replace") if isinstance(value, str) else value]


def _comparison(base: type, function: Any) -> Callable[[Any, Any], Any]:
    def compare(own: Any, other: Any) -> Any:
        if (is_equal := vars(base)["__eq__"](own, other)) is NotImplemented:
            return NotImplemented
        if is_equal and own is not other:
            if owner := _owners.get(id(own)) or _owners.get(id(other)):
                owner.matched(own, other)
        return function(is_equal)

    return compare


def _deriving(base: type, name: str) -> Callable[[Any, Any], Any]:
    def derive(own: Any, other: Any) -> Any:
        result = vars(base)[name](own, other)
        if (owner := _owners.get(id(own))) is None:
            return result
        if base is int and (isinstance(result, float) or is_leaf(other)):
            owner.refuse_arithmetic()
        return owner.derived(result)

    return derive


def _subclass(base: type, operations: Sequence[str]) -> type:
    methods = {f"__{name}__": _deriving(base, f"__{name}__") for name in operations}
    methods |= {"__eq__": _comparison(base, bool), "__ne__": _comparison(base, operator.not_)}
    handles(*methods.values())(call_as_is)

    def plain(own: Any, *_: Any) -> Any:
        return base, vars(base)["__getnewargs__"](own)

    members = {"__slots__": (), "__hash__": base.__hash__, "__reduce_ex__": plain}
    return type(base.__name__, (base,), members | methods)


_ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or", "xor", "rshift"
_CLASSES: dict[type, type] = {
    int: _subclass(int, [*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC)]),
    str: _subclass(str, ["add", "getitem"]),
    bytes: _subclass(bytes, ["add", "getitem"]),
}
