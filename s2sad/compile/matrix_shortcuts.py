"""Shortcuts for dense Jacobians and Hessians, each for arguments of one set of shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from s2sad.compile.piece import Stacked
from s2sad.compile.shortcuts import Returned, Shortcut, ShortcutWriter
from s2sad.compile.stacking import cut, unit_stacks, unstacked
from s2sad.compile.tree_code import Irregular, listed
from s2sad.compile.whole import Leaves, Mode, WholeCall
from s2sad.ir.types import Array, is_complex

_MOST_NUMBERS = 1 << 14  # in the unit vectors that a shortcut keeps


def by_columns(
    writer: ShortcutWriter, returned: Returned, main: Any, leaves: Leaves, width: int
) -> Shortcut:
    """Make the matrix in forward mode. A sweep that is not stacked gives `width` columns."""
    whole, inputs = writer.whole, _fixed_inputs(writer, leaves)
    start, is_diagonal = len(writer.lines), writer.call.options.diagonal
    ends = list(accumulate(map(np.size, inputs), initial=0))
    count = len(whole.inputs if whole.mode is Mode.HVP else whole.seeded)
    if ends[-1] > width and not is_diagonal:
        stacked = _stacked(whole)
        stacks = writer.run(stacked, [*map(writer.name, unit_stacks(inputs, stacked.width))], count)
        columns = [f"{writer.name(unstacked)}({stack})" for stack in stacks]
    else:
        _run_sweeps(writer, inputs, width, count)
        columns = [f"columns[{row}::{count}]" if count > 1 else "columns" for row in range(count)]

    def part(row: int, k: int) -> str:
        return f"{columns[row]}[{ends[k]}:{ends[k + 1]}]"

    def band(row: int, example: Any) -> str:
        def block(k: int, leaf: Any) -> str:
            dtype = writer.name(np.result_type(np.asarray(example), np.asarray(leaf)))
            return f"{writer.name(_of_columns)}({part(row, k)}, {dtype}, {np.shape(leaf)})"

        return writer.by_argument(block)

    def diagonal(k: int, leaf: Any) -> str:
        return writer.like(leaf, f"{writer.name(_diagonal)}({part(k, k)}, {np.shape(leaf)})", True)

    if not is_diagonal:
        is_hessian = whole.mode is Mode.HVP
        blocks = writer.by_argument(band) if is_hessian else _by_result(writer, main, band)
    elif whole.mode is Mode.HVP or count == len(inputs) == len(whole.paths) == 1:
        blocks = writer.by_argument(diagonal)
    else:
        raise Irregular
    writer.build_value()
    return writer.finish(returned, writer.refusing_marks(start, blocks))


def _run_sweeps(writer: ShortcutWriter, inputs: Sequence[Any], width: int, count: int) -> None:
    """Assign the variable `columns`, which has `count` derivatives for each unit vector."""
    size = sum(map(np.size, inputs))
    if not 0 < size**2 <= _MOST_NUMBERS or (size > width and writer.whole.piece.written):
        raise Irregular
    units, derivative = _unit_vectors(inputs, -size % width), writer.whole.sweeping(width)
    first, *later = (sum(units[k : k + width], ()) for k in range(0, len(units), width))
    found = writer.run(derivative, [*map(writer.name, first)], width * count)
    writer.lines.append(f"columns = [{listed(found)}]")
    if later:
        sweep = f"{writer.name(derivative.runner)}.call({listed(writer.leaves)}*units)"
        writer.lines.append(
            f"for units in {writer.name(later)}: columns += {sweep}[{len(writer.results)}:]"
        )


def by_rows(writer: ShortcutWriter, returned: Returned, main: Any, leaves: Leaves) -> Shortcut:
    """Make the matrix in reverse mode."""
    whole = writer.whole
    if list(whole.adjoint.seeds) != list(whole.seeded):
        raise Irregular
    _fixed_inputs(writer, leaves)
    start, seeded = len(writer.lines), f"({listed([writer.results[k] for k in whole.seeded])})"
    if whole.has_one_row:
        pull_back = writer.run_forward_sweep(whole.adjoint)
        writer.lines.append(f"rows = [[x] for x in {pull_back}(1.0)]")
    else:
        pull_back = writer.run_forward_sweep(_stacked(whole))
        stacks = f"{pull_back}(*{writer.name(unit_stacks)}({seeded}))"
        writer.lines.append(f"rows = [{writer.name(cut)}(x, {seeded}) for x in {stacks}]")

    def band(row: int, example: Any) -> str:
        def block(k: int, leaf: Any) -> str:
            dtype = writer.name(np.result_type(np.asarray(example), np.asarray(leaf)))
            return f"{writer.name(np.asarray)}(rows[{k}][{row}], {dtype})[()]"

        return writer.by_argument(block)

    blocks = _by_result(writer, main, band)
    writer.build_value()
    return writer.finish(returned, writer.refusing_marks(start, blocks))


def _stacked(whole: WholeCall) -> Stacked:
    if whole.stacked is None:
        raise Irregular
    return whole.stacked


def _fixed_inputs(writer: ShortcutWriter, leaves: Leaves) -> list[Any]:
    """Guard the shapes of the differentiated leaves, and return those."""
    whole, body = writer.whole, writer.whole.piece.function.body
    inputs = [leaves[k] for k in whole.inputs]
    is_real = not any(is_complex(body.results[k].type) for k in whole.seeded)
    if not is_real or not all(map(np.size, inputs)):
        raise Irregular
    for k in whole.inputs:
        if isinstance(body.params[k].type, Array):
            writer.lines.append(f"if {writer.leaves[k]}.shape != {leaves[k].shape}: return None")
    return inputs


def _by_result(writer: ShortcutWriter, main: Any, band: Callable[[int, Any], str]) -> str:
    """Return the value's tree with a band for each result, whose dtype must be fixed."""
    whole = writer.whole
    results = whole.piece.function.body.results
    for k in whole.seeded:
        if len({*map(np.dtype, getattr(results[k].type, "classes", ()))}) > 1:
            raise Irregular
    return writer.by_result(main, lambda k, leaf: band(whole.seeded.index(k), leaf))[0]


def _zero(leaf: Any) -> Any:
    return np.zeros_like(leaf) if isinstance(leaf, np.ndarray) else 0.0


def _units(leaf: Any) -> Sequence[Any]:
    if not isinstance(leaf, np.ndarray):
        return [1.0]
    units = np.eye(leaf.size, dtype=leaf.dtype).reshape(leaf.size, *leaf.shape)
    return [units[k, ...] for k in range(leaf.size)]


def _unit_vectors(parts: Sequence[Any], spare: int = 0) -> list[tuple[Any, ...]]:
    """Return each unit vector, cut like `parts`, and then some that are zero."""
    zeros = tuple(map(_zero, parts))
    units = [
        (*zeros[:k], unit, *zeros[k + 1 :]) for k, part in enumerate(parts) for unit in _units(part)
    ]
    return units + [zeros] * spare


def _of_columns(columns: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    stacked = np.asarray(columns, dtype)
    if stacked.ndim == 2 and len(shape) == 1:
        return stacked.T.copy()
    return np.moveaxis(stacked, 0, -1).copy().reshape(stacked.shape[1:] + shape)[()]


def _diagonal(columns: list[Any], shape: tuple[int, ...]) -> Any:
    return np.array(columns).reshape(len(columns), len(columns)).diagonal().reshape(shape)
