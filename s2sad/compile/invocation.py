"""A call to be differentiated: its options, and the arguments that `wrt` and `outputs` name."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from s2sad.compile.user_passes import Passes
from s2sad.runtime.foreign import find_hidden, import_arrays
from s2sad.runtime.structure import leaves, show
from s2sad.specialise import Unknown
from s2sad.support.errors import DifferentiationError, Position, refusal
from s2sad.support.frozen import frozen
from s2sad.support.identity import Transform, underlying

Key = int | str  # a position among a call's arguments, or one of its keywords
Selector = Key | Sequence[Key]
_REDIRECTIONS = frozenset({"__wrapped__", "__signature__"})  # which `inspect.signature` follows


def position_of(function: Any) -> Position | None:
    plain = getattr(function := underlying(function), "func", function)
    for candidate in (inspect.unwrap(plain), plain, type(plain).__call__):
        if code := getattr(candidate, "__code__", None):
            return Position.of(code)
    return None


def name_of(function: Any) -> str:
    return str(getattr(underlying(function), "__name__", type(function).__name__))


def as_keys(selector: Selector, option: str) -> tuple[Key, ...]:
    if type(selector) is int:
        return (selector,)
    keys = tuple(selector) if isinstance(selector, (tuple, list)) else (selector,)
    for key in keys:
        if not isinstance(key, int | str) or isinstance(key, bool):
            raise TypeError(f"{option} takes positions and names of parameters, not {key!r}")
    return keys


def parameters_of(function: Any, keys: Sequence[Key] = ()) -> list[inspect.Parameter] | None:
    """Look through a decorator, unless its wrapper itself has a parameter for each key."""
    function = underlying(function)
    if keys and hasattr(function, "__wrapped__"):
        own = _signature(function, follow_wrapped=False) or []
        positions = range(sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in own))
        if {*positions, *_names(own)}.issuperset(keys):
            return own
    return _signature(function, follow_wrapped=True)


def _signature(function: Any, *, follow_wrapped: bool) -> list[inspect.Parameter] | None:
    try:
        return list(inspect.signature(function, follow_wrapped=follow_wrapped).parameters.values())
    except (TypeError, ValueError):
        return None  # some built-in functions do not tell


def _names(parameters: list[inspect.Parameter]) -> list[str]:
    return [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def definition_of(function: Any) -> tuple[Any, ...]:
    """Return the objects that make up a function's parameters. Reloading replaces them in place."""
    function = underlying(function)
    if not isinstance(function, FunctionType | MethodType) or not hasattr(function, "__code__"):
        return ()
    named = getattr(function, "__kwdefaults__", None) or {}
    return function.__code__, getattr(function, "__defaults__", None), *named.values()


def signature_key(function: Any) -> tuple[Any, ...] | None:
    """Return what two callables share only if they have the same parameters, defaults aside.

    It is None if that cannot be told quickly. It has the code, but none of a closure's data.
    """
    cls = type(function)
    if cls is FunctionType:
        if not (given := function.__dict__) or _REDIRECTIONS.isdisjoint(given):
            return (_identity(function.__code__),)
        if "__signature__" not in given:
            return _wrapping(function.__wrapped__, _identity(function.__code__))
    elif cls is MethodType:
        return _wrapping(function.__func__, cls)
    elif issubclass(cls, Transform):
        return _wrapping(function._function, cls)
    elif cls is partial and _REDIRECTIONS.isdisjoint(function.__dict__):
        return _wrapping(function.func, (len(function.args), *function.keywords))
    elif type(cls.__call__) is FunctionType and not issubclass(cls, type):
        is_plain = _REDIRECTIONS.isdisjoint(getattr(function, "__dict__", ()))
        if is_plain and not any(hasattr(cls, name) for name in (*_REDIRECTIONS, "__getattr__")):
            return _wrapping(cls.__call__, object)
    return None


def _wrapping(inner: Any, how: object) -> tuple[Any, ...] | None:
    key = signature_key(inner)
    return key and (how, *key)


_identities: dict[int, object] = {}


def _identity(code: CodeType) -> object:
    """Return a token for a code object. It hashes quickly, and outlives any reuse of the id."""
    if (token := _identities.get(id(code))) is None:
        token = _identities[id(code)] = object()
        weakref.finalize(code, _identities.pop, id(code), None)
    return token


def check_keys(function: Any, keys: Sequence[Key], option: str) -> None:
    """Complain early about a position or a name that no call could have."""
    if (parameters := parameters_of(function, keys)) is None:
        return
    kinds = [parameter.kind for parameter in parameters]
    count = sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
    names = _names(parameters)
    if isinstance(function, MethodType):
        names.append("self")
    for key in keys:
        if isinstance(key, str):
            is_possible = key in names or inspect.Parameter.VAR_KEYWORD in kinds
        else:
            is_possible = -count <= key < count or inspect.Parameter.VAR_POSITIONAL in kinds
        if not is_possible:
            raise wrong_selection(
                function,
                f"{option}={key!r} is not a parameter of {name_of(function)}",
                f"Its parameters are: {', '.join(names) or 'none'}.",
            )


class WrongSelection(DifferentiationError, ValueError, TypeError):
    """`wrt` or `outputs` does not fit the function or the call."""


def wrong_selection(function: Any, summary: str, *advice: str) -> WrongSelection:
    return WrongSelection(*refusal(summary, position_of(function), *advice).args)


@frozen()
class Options:
    """What a transform was told, besides the function."""

    wrt: Selector = 0
    has_aux: bool = False
    backend: str = "auto"
    outputs: Selector = ()
    mode: str = "auto"
    sparse: bool = False
    memory: int | None = None
    passes: Passes | None = None
    debug_nans: bool = False
    diagonal: bool = False

    def __post_init__(self) -> None:
        """Turn lists into tuples, since options are hashed."""
        if isinstance(self.wrt, list):
            object.__setattr__(self, "wrt", tuple(self.wrt))
        if isinstance(self.outputs, list):
            object.__setattr__(self, "outputs", tuple(self.outputs))

    @property
    def is_bare(self) -> bool:
        """Tell whether `wrt` is one key, whose gradient is then not put in a tuple."""
        return not isinstance(self.wrt, tuple | list)


@dataclass
class Invocation:
    """A call, with each selected parameter among its arguments."""

    callee: Any
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    wrt: tuple[Key, ...] = ()
    outputs: tuple[Key, ...] = ()
    converted: tuple[str, ...] = ()  # the names of ints that now count as floats
    is_as_given: bool = True
    options: Options = Options()
    function: Any = None  # as the user gave it; `callee` may be unbound, or wrapped for `outputs`

    def __getitem__(self, key: Key) -> Any:
        return self.args[key] if isinstance(key, int) else self.keywords[key]

    def __setitem__(self, key: Key, value: Any) -> None:
        self.is_as_given = False
        if isinstance(key, int):
            self.args = (*self.args[:key], value, *self.args[key + 1 :])
        else:
            self.keywords = self.keywords | {key: value}


def invoke(
    function: Any,
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    wrt: Sequence[Key],
    outputs: Sequence[Key] = (),
    parameters: list[inspect.Parameter] | None = None,
) -> Invocation:
    call = Invocation(function, args, keywords, function=function)
    parameters = parameters or parameters_of(function, (*wrt, *outputs)) or []
    found = [_locate(function, call, parameters, key) for key in (*wrt, *outputs)]
    if isinstance(function, MethodType) and "self" in found:
        call.callee, call.args = function.__func__, (function.__self__, *call.args)
        call.is_as_given = False
        found = [0 if key == "self" else key + 1 if isinstance(key, int) else key for key in found]
    call.wrt, call.outputs = tuple(found[: len(wrt)]), tuple(found[len(wrt) :])
    if len(set(call.wrt)) < len(call.wrt):
        raise wrong_selection(function, "wrt names one parameter twice")
    for given, key in zip(wrt, call.wrt):
        is_named = isinstance(given, int) and 0 <= given < len(parameters)
        name = parameters[given].name if is_named and isinstance(given, int) else str(given)
        _require_float(function, call, key, name)
    return call


def _locate(function: Any, call: Invocation, parameters: list[inspect.Parameter], key: Key) -> Key:
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    if key == "self" and isinstance(function, MethodType):
        return key
    if isinstance(key, int) and key < 0:
        key += max(len(positional), len(call.args))
    index = positional.index(key) if key in positional else key
    if isinstance(index, int) and 0 <= index < len(call.args):
        if isinstance(key, str) and hasattr(function, "__wrapped__"):
            _require_fit(function, call, parameters, key)
        return index
    name = positional[index] if isinstance(index, int) and 0 <= index < len(positional) else key
    parameter = next((p for p in parameters if p.name == name), None)
    is_by_position = parameter is not None and parameter.kind == parameter.POSITIONAL_ONLY
    if name in call.keywords and not is_by_position:
        return name
    if parameter is None or parameter.default is parameter.empty:
        raise wrong_selection(function, f"{name_of(function)} is not given its argument {name}")
    if not is_by_position:
        call[name] = parameter.default
        return name
    for k in range(len(call.args), parameters.index(parameter)):
        _locate(function, call, parameters, k)
    call[len(call.args)] = parameter.default
    return len(call.args) - 1


def _require_fit(
    function: Any, call: Invocation, parameters: list[inspect.Parameter], name: str
) -> None:
    """Check that the arguments fit the parameters beneath a decorator.

    A decorator that adds or takes out an argument may move the others.
    """
    positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    rest = positional[len(call.args) :]
    is_short = any(p.default is p.empty and p.name not in call.keywords for p in rest)
    is_variadic = any(p.kind == p.VAR_POSITIONAL for p in parameters)
    if is_short or (len(call.args) > len(positional) and not is_variadic):
        raise wrong_selection(
            function,
            f"cannot tell which argument of {name_of(function)} is {name}",
            "It has a decorator, and the arguments do not fit the parameters beneath that.",
            "Give wrt as a position among the arguments of the call.",
        )


def _import_arguments(call: Invocation) -> None:
    """Put NumPy's arrays in place of other libraries', in every argument."""
    known: dict[int, Any] = {}
    for key, value in dict[Key, Any]([*enumerate(call.args), *call.keywords.items()]).items():
        call[key] = import_arrays(value, known)


def _require_float(function: Any, call: Invocation, key: Key, name: str) -> None:
    value = call[key]
    if type(value) is int or isinstance(value, np.integer):
        call[key], call.converted = float(value), (*call.converted, name)
        return
    if hidden := find_hidden(value):
        _import_arguments(call)
        hidden = find_hidden(value := call[key])
    if hidden:
        place, cls = name + show(hidden[0]), type(hidden[1]).__name__
        raise wrong_selection(
            function,
            f"cannot differentiate {name_of(function)} with respect to {place}",
            f"It is of type {cls}, and s2sad cannot see the numbers that it holds.",
            "Convert it with np.asarray or dict, or pass it in an argument that wrt leaves out.",
            "Inside a transform of JAX or PyTorch, use s2sad.to_jax or s2sad.to_torch.",
        )
    if next(leaves(value), None) is None and value is not Unknown:
        what = (
            f"an array of {value.dtype}"
            if hasattr(value, "dtype")
            else f"of type {type(value).__name__}"
        )
        raise wrong_selection(
            function,
            f"cannot differentiate {name_of(function)} with respect to {name}",
            f"It is {what}, and holds no floating-point number.",
            "Convert it to floats, or choose another argument with wrt=.",
        )
