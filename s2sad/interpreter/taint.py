"""Keeps a derivative from being lost through text, bytes or a file, which no slot can follow."""

from __future__ import annotations

import io
import numbers
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from types import CodeType, ModuleType
from typing import Any, NoReturn

import numpy as np

from s2sad.interpreter.frames import is_a_literal
from s2sad.interpreter.handlers import Args, Keywords
from s2sad.interpreter.packages import package_of
from s2sad.interpreter.refusals import Refusals, name_of
from s2sad.interpreter.saved import SavedFiles, is_path
from s2sad.runtime.foreign import hides_floats
from s2sad.runtime.memory import overlap, owner
from s2sad.runtime.reach import reachable
from s2sad.runtime.structure import is_leaf

_NUMERAL = re.compile(r"(?<![\w.])\.?\d")
_DIGITS = re.compile(r"\d+(?:\.\d*)?|\.\d+")
_WITH_COMMAS = re.compile(r"\d+(?:[,_]\d+)+(?:\.\d*)?")
_MOST_DIGITS = 1 << 20  # that are remembered; after these, any numeral is suspect
_DISTINCTIVE = 4  # digits, which hardly occur in other text by chance
_MAY_READ = re.compile("load|read|open|from(?!keys)|unpack|parse|file", re.IGNORECASE).search
_NEAREST = 100  # objects among which one that reads a saved file is looked for
_BINARY = bytes, bytearray, memoryview
_ATOMS = type(None), bool, int, str, bytes
_NO_FILES = frozenset({type(None), bool, int, float, np.float64, np.ndarray, list, tuple, dict})
_OF_THE_SYSTEM = frozenset({"posix", "nt", "os", "genericpath", "posixpath", "ntpath", "shutil"})
MAY_PARSE = "it may parse text that was made from a differentiated value"  # why not to compile


class TextTaint:
    """What active values have become in a call. No number may be read back from that."""

    def __init__(self, refusals: Refusals) -> None:
        self._refusals, self.files = refusals, SavedFiles()
        self.clear()

    def clear(self) -> None:
        self._is_set = self.has_unknown_text = self._has_bytes = False
        self.latest: tuple[Any, Any, Args] | None = None  # a text, and the call that made it
        self._numerals: set[str] = set()  # the significant digits of each
        self._digits = bytearray()
        self._readers: dict[int, Any] = {}  # objects that were made from a saved file
        self._buffers: list[Any] = []  # arrays of integers whose memory holds active floats

    @property
    def is_set(self) -> bool:
        """Whether any has become text or bytes. To set it is to say that the text is unknown."""
        return self._is_set

    @is_set.setter
    def is_set(self, is_set: bool) -> None:
        self._is_set = self._is_set or is_set
        self.has_unknown_text = self.has_unknown_text or is_set

    def add(self, text: str | bytes | bytearray) -> None:
        """Note the very text that was made from an active value."""
        if not isinstance(text, str):
            self._is_set = self._has_bytes = True
        elif len(self._digits) + len(text) > _MOST_DIGITS:
            self.is_set = True
        elif numerals := _DIGITS.findall(text):
            self._is_set = True
            numerals += _WITH_COMMAS.findall(text)
            self._numerals.update(map(_significant, numerals))
            self._digits += _only_digits(" ".join(numerals)).encode() + b" "

    def add_saved(self, given: Iterable[Any]) -> None:
        """Note that a call with these arguments has saved an active value."""
        self._is_set = self._has_bytes = True
        self.files.add(given)

    def add_capture(self, stream: io.StringIO) -> None:
        """Note a stream that takes the place of the console, to which pieces print unseen."""
        self._is_set, self._readers[id(stream)] = True, stream

    def add_memory(self, array: Any) -> None:
        """Note an array that turns active. Its memory may belong to one of bytes or integers."""
        if array.base is not None and not is_leaf(whole := owner(array)):
            self._buffers.append(whole)

    def is_suspect(self, value: Any) -> bool:
        """Tell whether a value is, or lists, text or bytes that may come from an active one."""
        if isinstance(value, list | tuple):
            return any(map(self.is_suspect, value))
        if isinstance(value, io.StringIO | io.BytesIO):
            return value.closed or self.is_suspect(value.getvalue())
        if isinstance(value, np.ndarray) and value.dtype.kind in "SUTO":
            return self.is_suspect([x for x in value.ravel().tolist() if type(x) in _ATOMS])
        if isinstance(value, _BINARY):
            is_data = self._has_bytes and bool(value) and not is_a_literal(value)
            return is_data or self.is_suspect(bytes(value).decode("latin-1"))
        if not (isinstance(value, str) and _NUMERAL.search(value)):
            return False
        is_known = self.has_unknown_text or any(map(self._was_shown, _DIGITS.findall(value)))
        return is_known and not is_a_literal(value) and not os.path.exists(value)

    def is_shown(self, given: list[Any]) -> bool:
        """Tell whether arguments include encoded text that may come from an active value."""
        encoded = (value for value in given if type(value) is bytes and value.isascii())
        return self.is_suspect([value.decode() for value in encoded])

    def _was_shown(self, numeral: str) -> bool:
        """Tell whether a numeral was made from an active value, or is a long part of such text."""
        digits = _only_digits(numeral).lstrip("0")
        is_a_part = len(digits) >= _DISTINCTIVE and digits.encode() in self._digits
        return is_a_part or _significant(numeral) in self._numerals

    def check_call(self, callee: Any, args: Args, keywords: Keywords, result: Any) -> None:
        """Refuse a call that gave a real number, if it may have read it back."""
        if not self._is_set:
            return
        given = given_to(callee, args, keywords)
        callee = args[0] if callee is type.__call__ else callee
        if package_of(callee) in _OF_THE_SYSTEM:
            return
        if any(map(self._is_saved, given)) or (self._has_bytes and self._has_raw_data(given)):
            self._check_reading(callee, given, result)
        elif type(result) in _ATOMS:
            return
        elif self.is_suspect(given) and _has_reals(result, given):
            self.refuse_parsing(callee)
        elif self._readers and self._holds_a_reader(given) and _has_reals(result, given):
            self._refuse_reading(callee)

    def _has_raw_data(self, given: list[Any]) -> bool:
        binary = [x for x in _flattened(given) if issubclass(type(x), (*_BINARY, io.BytesIO))]
        return self.is_suspect(binary)

    def _check_reading(self, callee: Any, given: list[Any], result: Any) -> None:
        """Refuse a read that gives numbers, and note the objects that may give them later."""
        if given and type(given[0]) is io.StringIO and type(result) in (str, list):
            self.add("".join(result))
        is_filled = result is None or "readinto" in name_of(callee)
        targets = [x for x in given[: 1 if result is None else 2] if is_filled and not is_path(x)]
        is_raw = isinstance(result, np.ndarray) and result.dtype.kind not in "SUT"
        is_written = any(_is_a_buffer_of_floats(x) or (is_leaf(x) and result) for x in targets)
        if is_raw or is_written or _has_reals(result, given):
            self._refuse_reading(callee)
        for value in result, *targets:
            if not (issubclass(type(value), _ATOMS) or is_leaf(value)):
                self._readers[id(value)] = value

    def _holds_a_reader(self, given: list[Any]) -> bool:
        return any(id(x) in self._readers for x in islice(reachable(given, ()), _NEAREST))

    def _is_saved(self, value: Any) -> bool:
        return id(value) in self._readers or (type(value) not in _NO_FILES and value in self.files)

    def check_view(self, array: Any, view: Any) -> None:
        """Refuse integers that are taken for floats, since they may be the bytes that were made."""
        if (self._has_bytes or self._buffers) and is_leaf(view) and not is_leaf(array):
            if self._has_bytes or self._is_copied_from_a_buffer(array):
                self._refuse_reading(np.ndarray.view)

    def _is_copied_from_a_buffer(self, array: Any) -> bool:
        if not array.any() or any(overlap(array, buffer) for buffer in self._buffers):
            return False
        return any(array.tobytes() in buffer.tobytes() for buffer in self._buffers)

    def refuse_parsing(self, callee: Any) -> NoReturn:
        self._refusals.refuse(
            f"text, which {name_of(callee)} parses",
            f"A value that depends on {self._refusals.variables} became text earlier in this "
            "call, and a number read from text has no derivative.",
            "Use the value itself. If this text is unrelated, parse it before the call.",
        )

    def _refuse_reading(self, callee: Any) -> NoReturn:
        self._refusals.refuse(
            f"saved data, which {name_of(callee)} reads back",
            f"A value that depends on {self._refusals.variables} was saved earlier in this "
            "call, and a number read from bytes or a file has no derivative.",
            "Keep the value in a variable, or copy it with copy.deepcopy. If this data is "
            "unrelated, read it before the call.",
        )


def given_to(callee: Any, args: Args, keywords: Keywords) -> list[Any]:
    """Return the arguments of a call, with the object whose method it is."""
    receiver = getattr(callee, "__self__", None)
    is_object = not isinstance(receiver, type | ModuleType | None)
    return [*([receiver] if is_object else []), *args, *keywords.values()]


def holds_numerals(values: Iterable[Any]) -> bool:
    """Tell whether values include any text, bytes, file or reader that could give a number."""
    return any(map(_may_give_numbers, _flattened(values)))


def _flattened(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _flattened(value)
        else:
            yield value


def _may_give_numbers(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "SUT"
    if isinstance(value, str):
        return bool(_NUMERAL.search(value)) or os.path.isfile(value)
    if callable(value):
        return bool(_MAY_READ(str(getattr(value, "__name__", ""))))
    return isinstance(value, (*_BINARY, io.StringIO, io.BytesIO)) or is_path(value)


def _only_digits(numeral: str) -> str:
    return numeral.replace(".", "").replace(",", "").replace("_", "")


def _significant(numeral: str) -> str:
    return _only_digits(numeral).strip("0")


def _is_a_buffer_of_floats(value: Any) -> bool:
    is_buffer = package_of(value) in ("array", "ctypes") or type(value) is memoryview
    return is_buffer and not isinstance(value, type) and hides_floats(value)


def _is_inexact(cls: type) -> bool:
    return issubclass(cls, numbers.Number) and not issubclass(cls, numbers.Integral)


def _has_reals(result: Any, given: list[Any]) -> bool:
    """Tell whether a result holds real numbers, unless it is an argument that is handed back."""
    if type(result) is CodeType:
        return any(_has_reals(constant, given) for constant in result.co_consts)
    return not any(result is value for value in given) and any(
        is_leaf(value) or _is_inexact(type(value)) or _is_a_buffer_of_floats(value)
        for value in reachable([result], followed=())
    )
