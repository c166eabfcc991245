"""The callables that `jacobian` and `hessian` return."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from s2sad.api import results, route
from s2sad.api.products import CompiledProducts, InterpretedProducts
from s2sad.api.transformed import Transformed, ValueAndGrad
from s2sad.compile.invocation import Invocation, Options, name_of, position_of
from s2sad.compile.matrix_shortcuts import by_columns, by_rows
from s2sad.compile.stacking import WIDTH
from s2sad.compile.whole import Mode
from s2sad.runtime.devices import is_on_device
from s2sad.runtime.labelled import arrays_of, as_one_array, is_labelled, is_one_array
from s2sad.runtime.structure import Path, is_leaf, is_sparse, leaves, rebuild
from s2sad.runtime.tangent import Tangent
from s2sad.runtime.trees import gradient_of, shell_of
from s2sad.runtime.undefined import refusing_marks
from s2sad.support.diagonal import diagonal_of
from s2sad.support.errors import Trap, refusal
from s2sad.support.frozen import frozen
from s2sad.support.sparsity import AT_ONCE, Pattern, Product, sparse_matrix

Products = CompiledProducts | InterpretedProducts
MODES = ("auto", "forward", "reverse")


class Layout:
    """Where the leaves of a tree lie in a real vector. A complex one has its real parts first."""

    def __init__(self, tree: Any) -> None:
        self.tree, self.leaves = tree, dict(leaves(tree))
        sizes = [np.size(leaf) * (1 + np.iscomplexobj(leaf)) for leaf in self.leaves.values()]
        ends = list(accumulate(sizes, initial=0))
        self.spans = dict(zip(self.leaves, map(slice, ends, ends[1:])))
        self.size: int = ends[-1]

    def of_vector(self, vector: Any) -> Any:
        def part(path: Path, leaf: Any) -> Any:
            return _complex(vector[self.spans[path]], leaf).reshape(np.shape(leaf))[()]

        return gradient_of(self.tree, part)

    def block(self, path: Path, node: Any) -> tuple[Any, Any]:
        """Return a leaf or a labelled array as a plain value, and where it lies in the vector."""
        if is_leaf(node):
            return node, self.spans[path]
        arrays = arrays_of(node)
        plain, starts = as_one_array(node, arrays), {}
        for name, array in arrays.items():
            start = self.spans[(*path, ("attr", name))].start
            starts[name] = np.arange(start, start + array.size).reshape(array.shape)
        places = [as_one_array(node, starts).ravel()]
        if np.iscomplexobj(plain):
            ends = {name: first + first.size for name, first in starts.items()}
            places.append(as_one_array(node, ends).ravel())
        return plain, np.concatenate(places)

    def to_vector(self, tree: Any) -> Any:
        parts = [_real(leaf) for _, leaf in leaves(tree)]
        return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0), *parts])


def _real(leaf: Any) -> Any:
    numbers = np.ravel(np.asarray(leaf))
    return np.concatenate([numbers.real, numbers.imag]) if np.iscomplexobj(leaf) else numbers


def _complex(rows: Any, leaf: Any, call: Callable[..., Any] = operator.call) -> Any:
    """Join the rows for the real and the imaginary parts of a leaf."""
    if not np.iscomplexobj(leaf):
        return rows
    real, imaginary = (
        call(operator.getitem, rows, s) for s in np.s_[: np.size(leaf), np.size(leaf) :]
    )
    return call(operator.add, real, call(operator.mul, 1j, imaginary))


def _units(size: int, start: int, stop: int) -> Any:
    return np.eye(min(stop, size) - start, size, start)


def _shell(node: Any) -> Any:
    return Tangent() if is_sparse(node) or is_labelled(node) else shell_of(node)


def _in_blocks(tree: Any, block: Callable[[Path, Any], Any]) -> Any:
    """A labelled array counts as a plain one, since a block has the axes of two."""
    return rebuild(tree, block, lambda _: None, _shell, lambda x: is_leaf(x) or is_one_array(x))


def _rounded_up(count: int) -> int:
    """Each width is compiled on its own, so there are few of them."""
    return 1 << max(count - 1, 0).bit_length()


@frozen()
class _Linear:
    """Products with real vectors, one in each row of an array. A sweep takes `width` of them."""

    products: Products
    rows: Layout
    columns: Layout
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.size, self.columns.size

    @property
    def epsilon(self) -> float:
        numbers = (*self.rows.leaves.values(), *self.columns.leaves.values())
        return max(float(np.finfo(np.result_type(leaf)).eps) for leaf in numbers)

    def push(self, vectors: Any) -> Any:
        directions, width = list(map(self.columns.of_vector, vectors)), self.width
        sweeps = (directions[k : k + width] for k in range(0, len(directions), width))
        images = (image for sweep in sweeps for image in self.products.jvp(sweep, width))
        return np.array(list(map(self.rows.to_vector, images)))

    def pull(self, vectors: Any) -> Any:
        seeds = (self.rows.of_vector(vector) for vector in vectors)
        return np.array([self.columns.to_vector(self.products.vjp(seed)) for seed in seeds])


class Jacobian(Transformed):
    _mode = Mode.JVP

    def __init__(self, function: Callable[..., Any], options: Options, named: Any) -> None:
        if options.mode not in MODES:
            raise ValueError(f"mode must be one of {', '.join(MODES)}, not {options.mode!r}")
        if options.sparse and options.diagonal:
            raise ValueError("sparse=True and diagonal=True ask for different results; give one")
        super().__init__(function, options, named)
        self._mode = Mode.VJP if options.mode == "reverse" else self._mode
        self._patterns: dict[bool, Pattern] = {}  # the latest, by whether it is of the transpose

    def _route(self, call: Invocation, trap: Trap | None) -> Trap | None:
        """The mode, and so the route, depends on the sizes."""
        return trap

    def _derive(self, call: Invocation, way: Any, keywords: Any) -> Any:
        value, blocks = refusing_marks(partial(self._evaluate, call, way, keywords))
        return self._returned(value, blocks, self._options.has_aux)

    def _evaluate(self, call: Invocation, trap: Trap | None, keywords: Any) -> tuple[Any, Any]:
        options, begun = self._options, list[Any]()
        columns = self._columns([call[key] for key in call.wrt])
        modes, is_dense = self._modes(columns.size), not (options.sparse or options.diagonal)
        width = min(WIDTH if is_dense else AT_ONCE, _rounded_up(columns.size))
        if not trap:
            products = route.products(call, modes)
            columns = Layout(tuple(products.inputs))
            try:
                if not (is_dense and products.begin_stacked(columns.size > WIDTH)):
                    units = _units(columns.size, 0, width) if is_dense else []
                    begun = products.begin(list(map(columns.of_vector, units)), width)
            except Trap as fired:
                trap = fired
        if trap:
            products = route.interpreted_products(call, modes, trap)
            columns = Layout(tuple(products.inputs))
        rows = self._rows(call, products.value, columns)
        linear = _Linear(products, rows, columns, width)
        if options.sparse:
            return products.value, self._blocks(self._sparse(linear), rows, columns)
        if options.diagonal:
            blocks = self._like_gradient(self._diagonal(linear), columns)
        else:
            blocks = self._blocks(self._dense(linear, begun), rows, columns)
        if isinstance(products, CompiledProducts):
            self._add_matrix_shortcut(call, keywords, products, linear, len(begun))
        return products.value, blocks

    def _add_matrix_shortcut(
        self, call: Invocation, keywords: Any, made: CompiledProducts, linear: _Linear, begun: int
    ) -> None:
        rows, columns = linear.shape
        is_forward = self._goes_forward(made, rows, columns - begun)
        if self._options.diagonal and not is_forward:
            return
        shapes = tuple(map(np.shape, linear.columns.leaves.values()))
        main = results.main(call, made.value)
        write = partial(by_columns, width=linear.width) if is_forward else by_rows
        whole = made.whole(is_forward)
        self._add_shortcut_for(whole, call, keywords, shapes, write, main, made.leaves)

    def _diagonal(self, linear: _Linear) -> Any:
        """A matrix and its transpose have the same one, so either mode serves."""
        product = linear.push if self._goes_forward(linear.products, 0, 0) else linear.pull
        return diagonal_of(linear.columns.size, product, linear.epsilon)

    def _like_gradient(
        self, vector: Any, columns: Layout, call: Callable[..., Any] = operator.call
    ) -> Any:
        def part(path: Path, node: Any) -> Any:
            argument, places = columns.block(path, node)
            flat = call(
                np.asarray, call(operator.getitem, vector, places), np.result_type(argument)
            )
            shaped = call(np.reshape, flat, np.shape(argument))
            return shaped if shaped.ndim else call(operator.getitem, shaped, ())

        return self._shaped(_in_blocks(columns.tree, part))

    def _dense(self, linear: _Linear, begun: list[Any]) -> Any:
        """`begun` are the first columns, if making the call gave any."""
        matrix, width = np.zeros(linear.shape), linear.width
        rows, columns = linear.shape
        is_forward = self._goes_forward(linear.products, rows, columns - len(begun))
        if (blocks := linear.products.blocks(is_forward)) is not None:
            for (row, column), block in blocks.items():
                if row in linear.rows.spans:  # a result that can be a float may be an int
                    matrix[linear.rows.spans[row], linear.columns.spans[column]] = block
        elif is_forward:
            for k, column in enumerate(begun):
                matrix[:, k] = linear.rows.to_vector(column)
            for k in range(len(begun), columns, width):
                matrix.T[k : k + width] = linear.push(_units(columns, k, k + width))
        else:
            for k in range(rows):
                matrix[k] = linear.pull(_units(rows, k, k + 1))
        return matrix

    def _columns(self, arguments: Sequence[Any]) -> Layout:
        columns = Layout(tuple(arguments))
        self._require_plain(columns, "f", "with respect to")
        return columns

    def _rows(self, call: Invocation, value: Any, columns: Layout) -> Layout:
        results.require_value(call, value)
        rows = Layout(results.main(call, value))
        self._require_plain(rows, "f" if self._options.diagonal else "fc", "of")
        shapes = [[*map(np.shape, side.leaves.values())] for side in (rows, columns)]
        if self._options.diagonal and shapes[0] != shapes[1]:
            raise ValueError(
                "diagonal=True needs a value with the shapes of the differentiated arguments, "
                f"which are {shapes[1]}, but {name_of(self._function)} gives {shapes[0]}"
            )
        return rows

    def _require_plain(self, layout: Layout, kinds: str, role: str) -> None:
        for leaf in layout.leaves.values():
            if is_on_device(leaf):
                raise refusal(
                    f"cannot make a matrix of the derivatives of {name_of(self._function)}",
                    position_of(self._function),
                    "Only grad, value_and_grad and vjp take CuPy arrays.",
                    "Use one of those, or bring the arrays to the host with cupy.asnumpy.",
                )
            if (dtype := np.result_type(leaf)).kind not in kinds:
                raise refusal(
                    f"cannot make a matrix of the derivatives of {name_of(self._function)}",
                    position_of(self._function),
                    f"They would be derivatives {role} numbers of type {dtype}.",
                    "Make a real vector of those with s2sad.flatten, or use jvp or vjp.",
                )

    def _modes(self, columns: int) -> list[Mode]:
        """The size of the value is not known yet, so start with the mode that is likelier."""
        options = self._options
        if options.mode != "auto":
            return [self._mode]
        if options.passes and options.passes.on_adjoint:
            return [Mode.VJP]
        is_wide = columns > WIDTH and not (options.sparse or options.diagonal)
        return [Mode.VJP, Mode.JVP] if is_wide else [Mode.JVP, Mode.VJP]

    def _goes_forward(self, products: Products, rows: int, columns: int) -> bool:
        if self._options.mode != "auto":
            return self._options.mode == "forward"
        if columns <= rows:
            return products.has_jvp
        return not products.has_vjp

    def _sparse(self, linear: _Linear) -> Any:
        """A wide matrix has long rows, so it is coloured by rows."""
        products, (rows, columns) = linear.products, linear.shape
        has_both = self._options.mode == "auto" and products.has_jvp and products.has_vjp
        if self._goes_forward(products, 2 * rows, columns):
            return self._coloured(linear, False, linear.push, linear.pull if has_both else None)
        return self._coloured(linear, True, linear.pull, linear.push if has_both else None)

    def _coloured(self, linear: _Linear, is_transposed: bool, push: Product, pull: Any) -> Any:
        shape, epsilon = linear.shape[::-1] if is_transposed else linear.shape, linear.epsilon
        guess = self._patterns.get(is_transposed)
        matrix, self._patterns[is_transposed] = sparse_matrix(shape, push, pull, guess, epsilon)
        return matrix.T.tocsr() if is_transposed else matrix

    def _blocks(
        self, matrix: Any, rows: Layout, columns: Layout, call: Callable[..., Any] = operator.call
    ) -> Any:
        """Cut the matrix up: in place of each leaf of the value, a tree like the gradient."""

        def band(row: Path, node: Any) -> Any:
            result, down = rows.block(row, node)

            def block(column: Path, node: Any) -> Any:
                argument, across = columns.block(column, node)
                part, dtype = matrix, np.result_type(np.asarray(result), np.asarray(argument))
                if len(rows.leaves) > 1 or type(down) is not slice:
                    part = call(operator.getitem, part, down)
                if len(columns.leaves) > 1 or type(across) is not slice:
                    part = call(operator.getitem, part, (slice(None), across))
                part = _complex(part, result, call)
                if is_sparse(part):
                    return part.astype(dtype, copy=False)
                part = call(
                    np.reshape, call(np.asarray, part, dtype), np.shape(result) + np.shape(argument)
                )
                return part if part.ndim else call(operator.getitem, part, ())

            return self._shaped(_in_blocks(columns.tree, block))

        return self._by_row(_in_blocks(rows.tree, band))

    def _by_row(self, bands: Any) -> Any:
        return bands


class ValueAndJacobian(Jacobian):
    _returned = staticmethod(ValueAndGrad._returned)


class Hessian(Jacobian):
    """The Jacobian of the gradient, in forward mode."""

    _mode = Mode.HVP

    def _rows(self, call: Invocation, value: Any, columns: Layout) -> Layout:
        results.unit_seed(call, value)
        return columns

    def _modes(self, columns: int) -> list[Mode]:
        return [Mode.HVP]

    def _goes_forward(self, products: Products, rows: int, columns: int) -> bool:
        return True

    def _sparse(self, linear: _Linear) -> Any:
        return self._coloured(linear, False, linear.push, linear.push)  # it is symmetric

    def _by_row(self, bands: Any) -> Any:
        return self._shaped(bands)
