"""Loops that write an array from outside, and then swap it for another or replace it.

The interpreter may read such an array later, by its old name. Within the loop it goes by the name
of whichever state holds it, and an adjoint cannot follow both. So the loop works on a copy, with a
tag that tells which state holds that. The copy is written back when the loop drops it, or ends.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

import numpy as np

from s2sad.analysis.aliases import Aliases
from s2sad.ir.nodes import Const, Function, If, Loop, Region, Value, free_variables
from s2sad.ir.types import BOOL, INT, Array
from s2sad.specialise import traps
from s2sad.support.switches import enabled

if TYPE_CHECKING:
    from s2sad.specialise.tracer import Tracer


def work_on_copies(t: Tracer, function: Function) -> None:
    """Rewrite the outermost loops of a piece that the interpreter runs."""
    body = function.body
    loops = [op for op in body.operations if isinstance(op, Loop) and _moved(t, op)]
    if not (loops and t.exits.is_allowed and enabled("buffers")):
        return
    aliases, operations, body.operations = Aliases(function), body.operations, []
    with t.inside(body):
        for op in operations:
            if isinstance(op, Loop) and op in loops and (places := _followed(t, op, aliases)):
                t.position = op.position
                _rewrite(t, op, places)
            else:
                body.operations.append(op)


def _moved(t: Tracer, loop: Loop) -> list[int]:
    """Return the places in a loop's state that start as an outside array, and do not keep it."""
    return [
        k
        for k, (first, state) in enumerate(zip(loop.initial, loop.state))
        if first in t.inputs.leaves and first.type == state.type and isinstance(state.type, Array)
        if loop.next_state[k] is not state
    ]


def _holders(loop: Loop, place: int) -> list[int]:
    """Return the places that may come to hold what starts at one."""
    found = [place]
    for k in found:  # grows as it goes
        successors = (j for j, value in enumerate(loop.next_state) if value is loop.state[k])
        found += [j for j in successors if j not in found]
    return found


def _followed(t: Tracer, loop: Loop, aliases: Aliases) -> list[int]:
    """Return the places whose arrays the loop writes, and reaches only as whole states."""

    def is_followed(place: int) -> bool:
        array, states = loop.initial[place], [loop.state[k] for k in _holders(loop, place)]
        others = [*loop.initial[:place], *loop.initial[place + 1 :], *free_variables(loop.body)]
        made = [value for value in loop.next_state if value not in loop.state]
        return (
            any(aliases.is_written_in(state, aliases.moments[loop].time) for state in states)
            and all(state.type == array.type for state in states)
            and not any(aliases.may_alias(other, array) for other in others)
            and not any(aliases.may_alias(value, state) for value in made for state in states)
            and _is_contiguous(t, array)
        )

    return list(filter(is_followed, _moved(t, loop)))


def _is_contiguous(t: Tracer, leaf: Value) -> bool:
    """Tell whether an array from outside is in C order, and guard the answer.

    A copy must be laid out as the array is, or `ravel` might give a view of only one of them.
    """
    source = t.inputs.leaves[leaf]
    if not isinstance(source.example, np.ndarray):
        return False
    answer = bool(source.example.flags.c_contiguous)
    t.inputs.require(f"{source.variable}.flags.c_contiguous is {answer}")
    return answer


def _rewrite(t: Tracer, loop: Loop, places: list[int]) -> None:
    """Make a loop work on copies of the arrays in some places of its state.

    A tag is the place at which the array started, or -1 for any other array.
    """
    traps.expect_exceptions(t, "a loop raises before it has written its arrays back")
    arrays = {place: loop.initial[place] for place in places}
    held = [(k, place) for place in places for k in _holders(loop, place)]
    tagged = sorted({k for k, _ in held})
    state, following, finals = loop.state, loop.next_state, loop.results

    def write_back(values: list[Value], tags: dict[int, Value], wanted: list[int]) -> None:
        for k, place in held:
            if k in wanted:
                holds = t.emit(operator.eq, BOOL, tags[k], Const(place))
                with t.inside(Region()) as then:
                    t.emit_effect(operator.setitem, arrays[place], Const(...), values[k])
                t.append(If(holds, then, Region()))

    for place, array in arrays.items():
        loop.initial[place] = t.emit(np.ndarray.copy, array.type, array)
    tags = {k: t.new_value(INT, "origin") for k in tagged}
    with t.inside(loop.body):
        write_back(state, tags, [k for k in tagged if state[k] not in following])
    by_state = {state[k]: tag for k, tag in tags.items()}
    loop.initial += [Const(k if k in arrays else -1) for k in tagged]
    loop.body.params += tags.values()
    loop.body.results += [by_state.get(following[k], Const(-1)) for k in tagged]
    last = [t.new_value(v.type, v.name) if k in tags else v for k, v in enumerate(finals)]
    tags = {k: t.new_value(INT, "origin") for k in tagged}
    loop.results = [*last, *tags.values()]
    t.region.operations.append(loop)

    write_back(last, tags, tagged)
    for k in tagged:  # the array itself comes out, and not its copy
        value, origins = last[k], [place for j, place in held if j == k]
        for place in origins:
            holds = t.emit(operator.eq, BOOL, tags[k], Const(place))
            chosen = finals[k] if place == origins[-1] else t.new_value(value.type)
            t.append(
                If(
                    holds,
                    Region(results=[arrays[place]]),
                    Region(results=[value]),
                    results=[chosen],
                )
            )
            value = chosen
