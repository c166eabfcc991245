"""Turns the examples of a rule into calls, for the tests and for the coverage page."""

import copy
import runpy

import numpy as np

from s2sad.rules.samples import Sample


def tree_map(function, tree, *others):
    if isinstance(tree, dict):
        return {key: tree_map(function, tree[key], *(o[key] for o in others)) for key in tree}
    if isinstance(tree, list | tuple) and not isinstance(tree, Sample):
        others = [[None] * len(tree) if other is None else other for other in others]
        items = [tree_map(function, *items) for items in zip(tree, *others, strict=True)]
        return items if isinstance(tree, list) else tuple(items)
    return function(tree, *others)


def leaves(tree):
    found = []
    tree_map(found.append, tree)
    return found


def draw(sample, rng, imaginary):
    if not isinstance(sample, Sample):
        return copy.deepcopy(sample) if isinstance(sample, np.ndarray) else sample
    x = rng.uniform(sample.low, sample.high, sample.shape)
    if imaginary and sample.may_be_complex:
        x = x + 1j * rng.uniform(0.1, 0.4, sample.shape)
    x = sample.finish(x) if sample.finish else x
    return x.item() if np.shape(x) == () and isinstance(x, np.ndarray | np.generic) else x


def written_out(function, spec, args, keywords, path):
    """Write the call as a user would, with the samples as parameters and the options as literals.

    Return the function and its arguments.
    """
    inputs, names = [], {"np": np, "inf": np.inf, "function": function}
    has_samples = any(isinstance(x, Sample) for x in leaves((spec.args, spec.keywords)))

    def text(written, value):
        if isinstance(written, Sample) or (type(written) is float and not has_samples):
            inputs.append(value)
            return f"x{len(inputs)}"
        if type(written) in (list, tuple):
            items = "".join(f"{text(*pair)}, " for pair in zip(written, value))
            return f"[{items}]" if type(written) is list else f"({items})"
        if type(written) in (bool, int, float, str, type(None)):
            return repr(written)
        names[name := f"k{len(names)}"] = value
        return name

    items = [text(*pair) for pair in zip(spec.args, args)]
    items += [f"{name}={text(spec.keywords[name], keywords[name])}" for name in keywords]
    if not callable(function):
        call = f"np.asarray({items[0]}.{function.__name__})"
    elif function.__name__ == "__set__":
        call = f"setattr({items[0]}, {function.__self__.__name__!r}, {items[1]})"
    else:
        call = f"function({', '.join(items)})"
    parameters = "".join(f"x{k + 1}, " for k in range(len(inputs)))
    returned = f"({parameters}) if result is None else result"
    path.write_text(f"def call({parameters}):\n    result = {call}\n    return {returned}\n")
    return runpy.run_path(str(path), names)["call"], tuple(inputs)
