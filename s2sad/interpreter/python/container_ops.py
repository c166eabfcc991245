"""The closed list of built-in functions that only move references, and so need no derivative.

They run natively. What they iterate over is iterated by us, and what they call is interpreted.
"""

from __future__ import annotations

import builtins
import collections
import dis
import functools
import itertools
import math
import operator
import types
import weakref
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import numpy as np

from s2sad.interpreter.handlers import Args, Handler, Keywords, handles, handles_instances
from s2sad.interpreter.operands import same_number
from s2sad.interpreter.python.access import pairs
from s2sad.interpreter.python.hashing import CACHE as CACHE
from s2sad.interpreter.python.iteration import iterate
from s2sad.interpreter.python.keys import KEYED, distinct, note_method, note_stored
from s2sad.interpreter.python.lookup import call_method, written_method
from s2sad.interpreter.python.proxies import call_shielded
from s2sad.interpreter.recording import Recording
from s2sad.ir import language
from s2sad.support.versions import PASSIVE_CHECKS, PLACEHOLDER, partial_arguments

Adapter = Callable[[Recording, Any], Any]
_PYTHONS_NUMBERS = bool, int, float, complex


def callback(run: Recording, function: Any) -> Any:
    return None if function is None else partial(run.call, function)


def predicate(run: Recording, function: Any) -> Callable[[Any], Any]:
    return lambda item: run.call(bool, item if function is None else run.call(function, item))


def truths(run: Recording, iterable: Any) -> Iterator[Any]:
    return map(partial(run.call, bool), iterate(run, iterable))


def keys(run: Recording, iterable: Any) -> list[Any]:
    return distinct(run, iterate(run, iterable))


def kept(run: Recording, value: Any) -> Any:
    return value


def moving(*positional: Adapter, rest: Adapter = kept, **named: Adapter) -> Handler:
    """Return the handler that adapts each argument, and then makes the call."""

    def adapted(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
        adapters = itertools.chain(positional, itertools.repeat(rest))
        return move(
            run,
            callee,
            tuple([adapt(run, arg) for adapt, arg in zip(adapters, args)]),
            {name: named.get(name, kept)(run, value) for name, value in keywords.items()},
        )

    return adapted


@handles(type)
@handles(issubclass, id, callable, vars, dir, super, object, property, slice)
@handles(staticmethod, classmethod, partial, weakref.ref)
@handles(types.MethodType, types.SimpleNamespace, itertools.repeat)
@handles(operator.itemgetter, operator.attrgetter, operator.methodcaller)
@handles(operator.is_, operator.is_not, language.build_tuple, language.build_list)
def move(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    if len(args) > 1 and hasattr(callee, "__objclass__"):
        if issubclass(type(args[0]), KEYED):
            note_method(run, callee.__name__, args)
        elif callee.__name__ == "fromkeys":
            for key in args[1]:
                note_stored(run, key)
    return callee(*args, **keywords)


def _register(handler: Handler, *callees: Any) -> None:
    handles(*callees)(handler)


def _present(module: object, names: Collection[str]) -> list[Any]:
    return [getattr(module, name) for name in names if hasattr(module, name)]


_ITERATE_FIRST = [
    *(enumerate, collections.deque),
    *_present(itertools, ["islice", "cycle", "tee", "pairwise", "batched", "permutations"]),
    *(itertools.combinations, itertools.combinations_with_replacement),
]
_register(moving(iterate, iterable=iterate), *_ITERATE_FIRST)
_register(moving(rest=iterate), zip, itertools.chain, itertools.product, itertools.zip_longest)
_register(moving(rest=iterate), list)
_register(moving(callback, rest=iterate), map)
_register(moving(callback, iterate), functools.reduce)
_register(moving(truths), any, all)
_register(moving(iterate, truths), itertools.compress)
_register(moving(predicate, iterate), filter, itertools.filterfalse)
_register(moving(predicate, iterate), itertools.takewhile, itertools.dropwhile)
_register(moving(iterate, callback, key=callback), itertools.groupby)
_register(moving(keys), set, frozenset)
_register(moving(pairs), dict, collections.OrderedDict)
_register(moving(kept, pairs), collections.defaultdict)
_register(moving(callback), CACHE)


_register(call_shielded, range, operator.length_hint)


@handles(isinstance)
def _isinstance(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Test an instance. A metaclass may look at it, as that of a protocol does."""
    value, classes = args
    if type(classes) in (tuple, types.UnionType):
        options = classes if type(classes) is tuple else classes.__args__
        return any(_isinstance(run, callee, (value, cls), {}) for cls in options)
    check = written_method(classes, "__instancecheck__")
    if check in (None, *PASSIVE_CHECKS) or type(value) is classes:
        return isinstance(value, classes)
    return bool(call_method(run, check, classes, value))


@handles(tuple)
def _tuple(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    return tuple(*[arg if type(arg) is tuple else iterate(run, arg) for arg in args])


@handles(types.MappingProxyType)
def _proxy(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Make the proxy of a dict. One of any other mapping would call its methods unseen."""
    return callee(*args) if list(map(type, args)) == [dict] else run.opaque(callee, args, keywords)


@handles(language.build_dict)
def _build_dict(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    distinct(run, [note_stored(run, key) for key in args[::2]])
    return callee(*args)


@handles(language.build_set)
def _build_set(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    return callee(*distinct(run, args))


@handles(language.apply)
def _apply(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    return run.relay(args[0], tuple(iterate(run, args[1])), dict(**args[2]))


@handles(operator.call)
def _call(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    return run.call(*args, **keywords)


@handles_instances(partial)
def _partial(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    filled = partial_arguments(callee.args, args, lambda arg: arg is PLACEHOLDER)
    if filled is None or callee.func == run.call:  # it raises, or is one of our own callbacks
        return callee(*args, **keywords)
    return run.call(callee.func, *filled, **callee.keywords | keywords)


@handles_instances(types.GenericAlias)
def _generic(run: Recording, alias: Any, args: Args, keywords: Keywords) -> Any:
    return run.call(alias.__origin__, *args, **keywords)


@handles(builtins.__build_class__)
def _build_class(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Make a class. Its body runs as plain code, so must read no active value."""
    body = args[0]
    loads = [s for s in dis.get_instructions(body) if s.opname.startswith("LOAD")]
    names = {step.argval for step in loads if step.opname.endswith(("DEREF", "NAME", "GLOBAL"))}
    cells = [
        c for name, c in zip(body.__code__.co_freevars, body.__closure__ or ()) if name in names
    ]
    if run.reaches_active(cells, [body.__globals__.get(name) for name in names]):
        run.refusals.refuse(
            f"the body of class {args[1]}",
            f"It reads a value that depends on {run.variables}.",
            "Use that value only inside methods, or assign it to the class afterwards.",
        )
    return callee(*args, **keywords)


# Those that also do arithmetic


@handles(sum, math.prod)
def _total(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    iterable, *start = *args, *keywords.values()
    combine, identity = (operator.add, 0) if callee is sum else (operator.mul, 1)
    callee((), *args[1:], **keywords)  # rejects what Python rejects
    total = start[0] if start else identity
    items = iterate(run, iterable)
    if callee is sum and type(total) in _PYTHONS_NUMBERS:
        total, items = _sum_of_leading_numbers(run, total, iter(items))
    return functools.reduce(run.operation(combine), items, total)


def _sum_of_leading_numbers(
    run: Recording, start: Any, items: Iterator[Any]
) -> tuple[Any, Iterator[Any]]:
    """Add up the part for whose rounding Python may compensate. Return the other items too."""
    total, terms, add = start, [], run.operation(operator.add)
    for item in items:
        if type(item) not in _PYTHONS_NUMBERS:
            items = itertools.chain([item], items)
            break
        total = add(total, item)
        terms.append(item)
    return same_number(run, sum(terms, start), total) if terms else start, items


@handles(math.fsum)
def _exact_sum(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    items = [run.call(float, item) for item in iterate(run, *args)]
    return same_number(run, math.fsum(items), run.call(np.sum, items))


@handles(itertools.accumulate)
def _accumulate(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
        return callee(iterate(run, iterable), callback(run, func or operator.add), initial=initial)

    return accumulate(*args, **keywords)


@handles(itertools.count)
def _count(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    def count(start: Any = 0, step: Any = 1) -> Any:
        return run.call(itertools.accumulate, itertools.repeat(step), initial=start)

    return (count if run.reaches_active(args, keywords) else callee)(*args, **keywords)


@handles(itertools.starmap)
def _starmap(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    return callee(callback(run, args[0]), nested(run, args[1]))


def nested(run: Recording, iterables: Any) -> Iterator[Any]:
    return map(partial(iterate, run), iterate(run, iterables))
