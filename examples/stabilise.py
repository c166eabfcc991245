"""A pass before differentiation: rewrite formulas that overflow or cancel.

The value and the gradient both gain, since it is the rewritten function that is differentiated.
"""

import numpy as np

import s2sad
from s2sad import ir


def log_sum_exp(x):
    top = s2sad.stop_gradient(np.max(x))
    return top + np.log(np.sum(np.exp(x - top)))


# Each formula as it is written, and as it should be computed. Longer ones come first.
REWRITES = [
    (lambda x: np.log(np.sum(np.exp(x))), log_sum_exp),
    (lambda x: np.log(1 + np.exp(x)), lambda x: np.logaddexp(0, x)),
    (lambda x: np.log(1 + x), np.log1p),
    (lambda x: np.exp(x) - 1, np.expm1),
]


@ir.before_differentiation
def stabilise(function):
    for naive, stable in REWRITES:
        for op, operands in ir.find(function, naive):
            ir.replace(function, op, ir.insert(function, stable, *operands, before=op))


def logistic_loss(weights, features, labels):
    odds = np.exp(-labels * (features @ weights))
    return np.sum(np.log(1 + odds))


if __name__ == "__main__":
    args = np.array([400.0, -1.0]), np.array([[2.0, 1.0], [0.5, 3.0]]), np.array([-1.0, 1.0])
    stable = s2sad.value_and_grad(logistic_loss, passes=[stabilise])
    print(stable.source(*args))
    with np.errstate(over="ignore"):
        print("as written:", *s2sad.value_and_grad(logistic_loss)(*args))
    print("stabilised:", *stable(*args))
