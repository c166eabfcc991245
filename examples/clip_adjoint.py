"""A pass on the adjoint: clip the gradient that flows back through each step of a loop.

In a recurrent network that gradient can grow by a factor at every step. Clipping the final
result is too late, since the exploding terms have by then drowned all the others.
"""

import numpy as np

import s2sad
from s2sad import ir


def shortened(adjoint, limit):
    """Scale an adjoint down, if need be, so that its norm is at most `limit`."""
    return adjoint * (limit / max(np.sqrt(np.sum(adjoint * adjoint)), limit))


def shorten_in_place(adjoint, limit):
    adjoint[...] = shortened(adjoint, limit)


def clip_adjoint(name, limit):
    """Return a pass that clips the adjoint of the variable `name` after each backward step."""

    def clip(adjoint):
        wanted, count = f"d_{name}", 0
        for loop in ir.walk(adjoint.pullback):
            if not isinstance(loop, ir.Loop):
                continue
            # A variable that the loop rebinds is part of its state, and so is its adjoint.
            carried = [k for k, value in enumerate(loop.body.params) if value.name == wanted]
            for k in carried:
                results = loop.body.results
                results[k] = ir.insert(adjoint, shortened, results[k], limit, into=loop.body)
            # The adjoint of an array that it writes in place is a buffer from outside the loop.
            inside = {value for op in ir.walk(loop.body) for value in op.results}
            used = {value for op in loop.body.operations for value in op.operands} - inside
            buffers = [] if carried else [value for value in used if value.name == wanted]
            for buffer in buffers:
                ir.insert(adjoint, shorten_in_place, buffer, limit, into=loop.body)
            count += len(carried) + len(buffers)
        if not count:
            raise ValueError(f"no loop of {adjoint.name} carries the adjoint of {name}")

    return clip


def recurrent_loss(weights, inputs):
    h = np.zeros(len(weights))
    for x in inputs:
        h = np.tanh(weights @ h + x)
    return np.sum(h**2)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    weights, inputs = rng.normal(0, 0.6, (32, 32)), rng.normal(0, 0.1, (200, 32))
    plain = s2sad.grad(recurrent_loss)
    clipped = s2sad.grad(recurrent_loss, passes=[clip_adjoint("h", 1.0)])
    print(clipped.source(weights, inputs))
    print(f"norm of the gradient:   {np.linalg.norm(plain(weights, inputs)):.3g}")
    print(f"clipped at every step:  {np.linalg.norm(clipped(weights, inputs)):.3g}")
