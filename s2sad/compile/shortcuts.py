"""Shortcuts: the whole of a repeated call as one generated function, guards first.

A shortcut holds nothing of the function that it was made for but what its guards compare. So it
serves every transform of the same code with the same options, and can never be stale.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from s2sad.compile.invocation import Invocation, Key
from s2sad.compile.piece import Derivative
from s2sad.compile.ties.watching import Watched
from s2sad.compile.tree_code import Irregular, TreeCode, listed, paths_in
from s2sad.compile.whole import Mode, WholeCall
from s2sad.ir.types import Scalar
from s2sad.runtime.structure import Path
from s2sad.runtime.trees import skeleton
from s2sad.runtime.undefined import refusing_marks

Shortcut = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
Returned = Callable[[Any, Any, bool], Any]  # of the value, the derivative and `has_aux`
MOST_SHORTCUTS = 8  # for one transform of one code


def no_shortcut(callee: Any, args: Any, keywords: Any) -> None:
    return None


class Shortcuts:
    """The shortcuts of one transform of one code, the newest first.

    Each gives None if it does not fit.
    """

    def __init__(self) -> None:
        self._by_key: dict[Hashable, Shortcut] = {}
        self.all: tuple[Shortcut, ...] = ()

    def add(self, key: Hashable, make: Callable[[], Shortcut]) -> None:
        if key in self._by_key:
            return
        try:
            made = make()
        except Irregular:
            made = no_shortcut
        self._by_key = dict([(key, made), *self._by_key.items()][:MOST_SHORTCUTS])
        self.all = tuple(self._by_key.values())


class ShortcutWriter(TreeCode):
    """Writes the shortcut for calls like one that has just been made.

    Trees are built and read by expressions where they are regular, and otherwise by `WholeCall`.
    """

    def __init__(self, whole: WholeCall, call: Invocation, keywords: Sequence[str]) -> None:
        """`keywords` are those of the call, and any that the transform itself takes."""
        super().__init__()
        self.whole, self.call, self._piece = whole, call, whole.piece
        self.leaves = self._piece.inputs.variables(self._piece.function.body.params)
        self.results = [f"r{k}" for k in range(len(self._piece.function.body.results))]
        self._whole, self._leaves = self.name(whole), f"({listed(self.leaves)})"
        self._count = 0
        named = f"[*keywords] != {list(keywords)!r}" if keywords else "keywords"
        self.lines = [f"if len(args) != {len(call.args)} or {named}: return None"]
        if whole.may_be_aliased:
            self.lines.append(f"if {self._whole}.is_aliased({self._leaves}): return None")
        if self._piece.attempts:
            self.lines.append(f"if {self.name(self._piece.attempts)}.is_resting: return None")

    def fresh(self, count: int) -> list[str]:
        self._count += count
        return [f"x{k}" for k in range(self._count - count, self._count)]

    def finish(self, returned: Returned, derivative: str = "None") -> Shortcut:
        """End with `returned`, of the variable `value` and a derivative."""
        last = f"return {self.name(returned)}(value, {derivative}, {self.whole.has_aux})"
        return self._piece.inputs.guarded([*self.lines, last], self.names)

    # Running

    def run(
        self, derivative: Derivative, tangents: Sequence[str] = (), count: int = 0
    ) -> list[str]:
        """Run a derivative that has no pullback, and name the `count` results after `results`."""
        more = self.fresh(count)
        self._call(derivative, tangents, f"({listed([*self.results, *more])}{{counts}})")
        return more

    def run_both_sweeps(self) -> list[str]:
        """Run a fused adjoint, and name the gradient of each input."""
        flat = self.fresh(len(self.whole.inputs))
        self._call(self.whole.adjoint, (), f"({listed(self.results)}{{counts}}{listed(flat)})")
        return flat

    def run_forward_sweep(self, adjoint: Derivative) -> str:
        """Run an adjoint, and name its pullback."""
        (pull_back,) = self.fresh(1)
        self._call(adjoint, (), f"({listed(self.results)}{{counts}}), {pull_back}")
        return pull_back

    def _call(self, derivative: Derivative, tangents: Sequence[str], targets: str) -> None:
        """Write the run of a derivative. `targets` has a field for the counts of suspected ties."""
        piece, given = self._piece, listed([*self.leaves, *tangents])
        if piece.outputs.stores:
            arguments = f"{self.name(derivative)}, ({given}), {self._invocation()}"
            self.lines.append(f"{targets.format(counts='')} = {self._whole}.run({arguments})")
            return
        runner = watched = derivative.runner
        counts = []
        if isinstance(watched, Watched) and not (piece.written or watched.counted.needs_log):
            runner, counts = watched.counted.runner, self.fresh(len(watched.counted.sites))
        self.lines += [
            f"try: {targets.format(counts=listed(counts))} = {self.name(runner)}.call({given})",
            f"except MemoryError as error: {self._whole}.blame_tapes(error)",
        ]
        if counts:
            suspects = f"{self.name(watched)}.counted.suspects(({listed(counts)}))"
            report = f"{self.name(watched)}.report({self._leaves}, {suspects})"
            self.lines.append(f"if {' or '.join(counts)}: {report}")

    def _invocation(self) -> str:
        keywords = listed([f"{name!r}: keywords[{name!r}]" for name in self.call.keywords])
        return f"{self.name(Invocation)}(callee, args, {{{keywords}}})"

    def build_value(self) -> None:
        """Assign the variable `value`, and make the call's stores."""
        piece, results = self._piece, self.results
        outputs, body = piece.outputs, piece.function.body
        is_lone = len(results) == 1 and outputs.is_nested_tuples and outputs.text(results) == "r0"
        if is_lone and not outputs.stores and body.results[0] not in body.params:
            self.lines.append("value = r0")
        else:
            finish = self.name(piece.finish)
            self.lines.append(f"value = {finish}({self._leaves}, ({listed(results)}))")

    def refusing_marks(self, start: int, derivative: str) -> str:
        """Put the lines from `start` on under `refusing_marks`, and name the derivative."""
        body = [*self.lines[start:], f"return value, {derivative}"]
        self.lines[start:] = ["def compute():", *(f"    {line}" for line in body)]
        self.lines.append(f"value, derivative = {self.name(refusing_marks)}(compute)")
        return "derivative"

    # The differentiated arguments

    def require_regular_arguments(self) -> None:
        """Raise `Irregular` unless the guards fix the form of each differentiated argument."""
        inputs = self._piece.inputs
        if self._piece.outputs.stores or inputs.on_device:
            raise Irregular
        read = {(source.argument, source.path) for source in inputs.sources}
        unopened = {(source.argument, source.path) for source in inputs.leaves.values()}
        for key in self.whole.wrt:
            for path, has_parts in paths_in(self.call[key]):
                if (key, path) not in read or (has_parts and (key, path) in unopened):
                    raise Irregular

    def by_argument(self, part: Callable[[int, Any], str]) -> str:
        """Return a tree like the gradient, given the text for each input by its number."""
        self.require_regular_arguments()
        numbers = {place: k for k, place in enumerate(self.whole.places)}

        def tree(key: Key) -> str:
            return self.mirror(self.call[key], lambda path, x: part(_at(numbers, (key, path)), x))

        trees = [tree(key) for key in self.whole.wrt]
        return trees[0] if self.call.options.is_bare else f"({listed(trees)})"

    def trees(self, may_change: bool = False) -> str:
        """Name the differentiated arguments, as models of their gradients. Do so before the run."""
        (name,), may_change = self.fresh(1), may_change or self._piece.outputs.stores
        self.lines.append(f"{name} = {self._whole}.trees({self._invocation()}, {may_change})")
        return name

    def gradient_writer(self) -> Callable[[Sequence[str]], str]:
        """Return what gives the gradient's text from that of its leaves. Ask before the run."""

        def regular(flat: Sequence[str]) -> str:
            return self.by_argument(lambda k, leaf: self.like(leaf, flat[k]))

        def general(flat: Sequence[str]) -> str:
            item = "[0]" if self.call.options.is_bare else ""
            return f"{self._whole}.gradients({trees}, ({listed(flat)})){item}"

        try:
            regular(["_"] * len(self.whole.places))
        except Irregular:
            trees = self.trees(self.whole.mode is Mode.VJP)
            return general
        return regular

    def tangents(self, given: str, checked: str) -> list[str]:
        """Name the tangent of each input. `checked` gives those of the arguments, or raises."""
        whole, names = self.whole, self.fresh(len(self.whole.inputs))
        trees = f"{self._whole}.trees({self._invocation()}, False)"
        flat = f"{self._whole}.flat_tangents({trees}, {self._leaves}, {checked})"
        general = f"{listed(names)}= {flat}"
        try:
            tests, parts = self._regular_tangents(given)
        except Irregular:
            self.lines.append(general)
            return names
        regular = f"{listed(names)}= {listed([parts[place] for place in whole.places])}"
        self.lines += [f"if {' and '.join(tests)}: {regular}", f"else: {general}"]
        return names

    def _regular_tangents(self, given: str) -> tuple[list[str], dict[Any, str]]:
        whole, is_bare = self.whole, self.call.options.is_bare
        self.require_regular_arguments()
        if self._piece.written:  # a tangent may share its memory
            raise Irregular
        tests = [] if is_bare else [f"type({given}) is tuple and len({given}) == {len(whole.wrt)}"]
        found: dict[Any, str] = {}
        for n, key in enumerate(whole.wrt):
            places = zip(whole.places, whole.inputs)
            leaves = {path: self.leaves[k] for (owner, path), k in places if owner == key}
            more, parts = self.parts(self.call[key], given if is_bare else f"{given}[{n}]", leaves)
            tests += more
            found |= {(key, path): part for path, part in parts.items()}
        return tests, found

    # The value

    def results_by_path(self) -> dict[Path, int]:
        """Return the result at each path of the value's main part, if its form is always one."""
        whole, outputs = self.whole, self._piece.outputs
        steady = {k for _, k, flags in outputs.paths if not flags}
        is_steady = len(steady) == len(self.results) and len(whole.paths) == len(whole.seeded)
        if outputs.stores or self._piece.inputs.on_device or not is_steady:
            raise Irregular
        return {path[1:] if whole.has_aux else path: k for path, k, _ in whole.paths}

    def by_result(self, main: Any, part: Callable[[int, Any], str]) -> tuple[str, str]:
        """Return a tree like the gradient of `main`, given the text for each result by its number.

        Also return the test that the results have the classes that they have in this example.
        """
        numbers, kinds = self.results_by_path(), self._piece.function.body.results
        tests, met = ["True"], set[Path]()

        def leaf(path: Path, example: Any) -> str:
            k = _at(numbers, path)
            met.add(path)
            if isinstance(kind := kinds[k].type, Scalar) and len(kind.classes) > 1:
                tests.append(f"type(r{k}) is {self.name(type(example))}")
            return part(k, example)

        tree = self.mirror(main, leaf)
        if len(met) < len(numbers):  # a result that can be a float is an int in this example
            raise Irregular
        return tree, " and ".join(tests)


def _at(numbers: dict[Any, int], place: Any) -> int:
    if place not in numbers:
        raise Irregular
    return numbers[place]


def of_value(writer: ShortcutWriter, returned: Returned) -> Shortcut:
    writer.run(writer.whole.derivative)
    writer.build_value()
    return writer.finish(returned)


def of_gradient(writer: ShortcutWriter, returned: Returned) -> Shortcut:
    """Return the shortcut for the gradient of a call that `is_fused`."""
    gradient = writer.gradient_writer()
    flat = writer.run_both_sweeps()
    writer.build_value()
    return writer.finish(returned, gradient(flat))


def of_pullback(writer: ShortcutWriter, returned: Returned, main: Any) -> Shortcut:
    """Return the shortcut for a pullback, which takes the seed of the value's `main` part."""
    whole = writer.whole
    if whole.piece.inputs.on_device:
        raise Irregular
    seed = "(seed, None)" if whole.has_aux else "seed"
    results = f"({listed(writer.results)})"
    try:
        model, is_as_before = writer.by_result(main, lambda k, leaf: writer.results[k])
        leaves = {path: writer.results[k] for path, k in writer.results_by_path().items()}
        tests, parts = writer.parts(main, "seed", leaves)
        by_number = {k: parts[path] for path, k in writer.results_by_path().items()}
    except Irregular:
        model = is_as_before = ""
    gradient = writer.gradient_writer()
    pull_back = writer.run_forward_sweep(whole.adjoint)
    writer.build_value()
    any_model = f"{writer.name(skeleton)}(value)"
    general = f"{writer.name(whole)}.flat_seeds(model, {results}, {seed})"
    if model:
        model = f"({model}, None)" if whole.has_aux else model
        regular = f"({listed([by_number[k] for k in whole.adjoint.seeds])})"
        writer.lines.append(f"model = {model} if {is_as_before} else {any_model}")
        seeds = f"{regular} if {' and '.join([is_as_before, *tests])} else {general}"
    else:
        writer.lines.append(f"model = {any_model}")
        seeds = general
    flat = writer.fresh(len(whole.inputs))
    writer.lines += [
        "def pullback(seed):",
        f"    {listed(flat)}= {pull_back}(*({seeds}))",
        f"    return {gradient(flat)}",
    ]
    return writer.finish(returned, "pullback")


def of_directional(
    writer: ShortcutWriter, returned: Returned, main: Any, checked: Callable[[Any], Any]
) -> Shortcut:
    """Return the shortcut for a derivative along a tangent.

    `checked` takes what is given as `tangent=`, and gives a tangent for each argument.
    """
    whole, start = writer.whole, len(writer.lines)
    writer.lines.append("tangent = keywords['tangent']")
    tangents = writer.tangents("tangent", f"{writer.name(checked)}(tangent)")
    if whole.mode is Mode.HVP:
        gradient = writer.gradient_writer()
        derivative = gradient(writer.run(whole.derivative, tangents, len(whole.inputs)))
    else:
        flat = writer.run(whole.derivative, tangents, len(whole.seeded))
        derivative = _tangent_of_value(writer, main, flat)
    writer.build_value()
    return writer.finish(returned, writer.refusing_marks(start, derivative))


def _tangent_of_value(writer: ShortcutWriter, main: Any, flat: Sequence[str]) -> str:
    whole = writer.whole
    value = "value[0]" if whole.has_aux else "value"
    arguments = f"[], {value}, ({listed(writer.results)}), ({listed(flat)})"
    general = f"{writer.name(whole)}.structured({arguments})"

    def part(k: int, leaf: Any) -> str:
        n = whole.seeded.index(k)  # two results may have one array for their tangents
        return writer.like(leaf, flat[n], copy=n > 0)

    try:
        regular, is_as_before = writer.by_result(main, part)
    except Irregular:
        return general
    return f"({regular} if {is_as_before} else {general})"
