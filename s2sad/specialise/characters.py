"""What can be done with a string that is read as an array of code points, and with its characters.

Anything else has no type, so that the call is traced again with the string as a constant.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from s2sad.ir.nodes import Const, Value
from s2sad.specialise import control, tables
from s2sad.specialise.records import constant_of
from s2sad.specialise.text import throw_new
from s2sad.specialise.values import (
    NONE,
    Abstract,
    Character,
    Items,
    Text,
    Tuple,
    describe,
    is_integer,
    is_same,
)

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer


def call(t: Tracer, function: Any, args: list[Abstract]) -> Abstract | None:
    """Trace a call that is given text or a character. Return None if it is not one of these."""
    handler = _HANDLERS.get((function, len(args)))
    return handler and handler(t, function, *args)


def items(t: Tracer, text: Text) -> Items:
    length = t.compute(len, text.codes)
    return Items(lambda: length, lambda k: Character(t.compute(operator.getitem, text.codes, k)))


def note_loop(t: Tracer, known: str) -> None:
    """Ask for the strings from outside that this one may have been cut from to be read as data."""
    if not t.in_rule:
        long_texts = (text for text in t.inputs.texts if len(text) > tables.FEW_ITEMS)
        t.loops.looped_over.update(id(text) for text in long_texts if known in text)


def _length(t: Tracer, _: Any, text: Abstract) -> Abstract:
    return t.apply(len, text.codes) if isinstance(text, Text) else Const(1)


def _index(t: Tracer, _: Any, text: Abstract, index: Abstract) -> Abstract | None:
    if isinstance(text, Text) and is_integer(index):
        return Character(t.compute(operator.getitem, text.codes, index))
    if isinstance(text, Text) and isinstance(index, Tuple) and index.cls is slice:
        return Text(t.compute(operator.getitem, text.codes, index))
    return None


def _code(t: Tracer, value: Abstract) -> Value:
    if isinstance(value, Character):
        return value.code
    if isinstance(value, Const) and type(value.value) is str:
        return Const(ord(value.value) if len(value.value) == 1 else -1)
    t.give_up(f"{describe(value)} stands where a character is needed")


def _ordinal(t: Tracer, _: Any, character: Abstract) -> Abstract:
    return t.apply(int, _code(t, character))


def _equality(t: Tracer, function: Any, a: Abstract, b: Abstract) -> Abstract:
    return t.apply(bool, t.apply(function, _code(t, a), _code(t, b)))


def _identity(t: Tracer, function: Any, a: Abstract, b: Abstract) -> Abstract:
    if not (is_same(a, NONE) or is_same(b, NONE)):
        t.give_up("it asks whether two strings are one object")
    return Const(function is operator.is_not)


def _search(t: Tracer, function: Any, alphabet: Abstract, character: Abstract) -> Abstract | None:
    """Trace a search for a character, as one in a dict of each character's first position."""
    known = constant_of(t, alphabet, pin=True)
    if not isinstance(character, Character) or type(known) not in (str, tuple, list):
        return None
    if not all(type(letter) is str for letter in known):
        return None
    positions = t.new_record(dict, {letter: Const(known.index(letter)) for letter in known})
    if function is str.find:
        return tables.lookup(t, positions, character, Const(-1))
    is_found = tables.contains(t, positions, character)
    if function is operator.contains:
        return is_found
    control.branch(t, is_found, list, lambda: throw_new(t, ValueError, "substring not found"))
    return tables.lookup(t, positions, character)


_HANDLERS: dict[tuple[Any, int], Callable[..., Abstract | None]] = {
    (len, 1): _length,
    (ord, 1): _ordinal,
    (operator.getitem, 2): _index,
    (operator.eq, 2): _equality,
    (operator.ne, 2): _equality,
    (operator.is_, 2): _identity,
    (operator.is_not, 2): _identity,
    (operator.contains, 2): _search,
    (str.find, 2): _search,
    (str.index, 2): _search,
}
