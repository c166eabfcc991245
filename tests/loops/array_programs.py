"""Programs on whole arrays, each with a function of a random generator that gives its arguments."""

import numpy as np

PROGRAMS = {}


def program(*shapes, dtype=float):
    def arguments(random):
        parts = [random.normal(size=(2, *shape)) for shape in shapes]
        is_complex = np.dtype(dtype).kind == "c"
        return [(x + 1j * y if is_complex else x).astype(dtype) for x, y in parts]

    def register(f):
        PROGRAMS[f"{f.__name__} {np.dtype(dtype)} {shapes}"] = f, arguments
        return f

    return register


@program((9,), (9,))
@program((9,), (9,), dtype=np.float32)
@program((0,), (0,))
def gates(x, y):
    return np.sum(np.tanh(x * y + 1) / (1 + np.exp(-x)) - 2 * y**2)


@program((4, 5), (5,), (4, 1))
@program((0, 5), (5,), (0, 1))
@program((4, 0), (0,), (4, 1))
def broadcasts(a, row, column):
    return np.sum(np.sin(a * row + column) * column)


@program((4, 5))
@program((4, 5), dtype=np.float32)
def log_softmax(a):
    shifted = a - a.max(axis=1, keepdims=True)
    return np.sum((shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))) ** 2)


@program((5, 4))
def standardised_columns(a):
    centred = a - a.mean(axis=0)
    return np.sum(np.cos(centred / np.sqrt((centred**2).sum(axis=0))) * a) + a.min(axis=0).sum()


@program((4, 4), (4, 4))
def transposes(a, b):
    return np.sum(np.exp(a.T - b) * a + (a * b).T.sum(axis=1))


@program((5, 3), (4, 3))
def all_pairs(x, y):
    squares = ((x[:, None, :] - y[None, :, :]) ** 2).sum(axis=-1)
    return np.sum(np.exp(-squares).sum(axis=0) ** 2) + np.sum(np.log(squares.sum(axis=1)))


@program((3, 4, 5))
def middle_axes(t):
    ends = np.sin(t).sum(axis=(0, 2), keepdims=True)
    return np.sum(ends * t) + np.sum(np.transpose(t, (2, 0, 1)).sum(axis=1) ** 2)


@program((6,))
def products_and_truths(x):
    scale = 2.0 if np.any(x > 1) and not np.all(x > 0) else 3.0
    return scale * np.prod(1 + x * x) + np.sum(x > 0) * np.max(x * x)


@program((8,))
@program((8,), dtype=np.float32)
def masked(x):
    return np.sum(np.where(x > 0, np.sqrt(x), np.abs(x) ** 1.5) + np.maximum(x, 0.3))


@program((6, 3), (6,))
@program((6, 3), (6,), dtype=np.float32)
def gathers(nodes, weights):
    ends = (np.arange(20) * 7 % 9 - 3).reshape(10, 2)
    along = nodes[ends[:, 0]] - nodes[ends[:, 1], :] * weights[ends[:, 1], None]
    picked = nodes[ends, ends[:, :1] % 3] * np.sin(weights[ends])
    return (
        np.sum(np.sqrt(1 + (along**2).sum(axis=1))) + np.sum(picked) + np.sum(nodes.T[:, ends] ** 3)
    )


@program((8,))
def gathers_around_writes(y):
    order = np.arange(8) * 3 % 8
    before = y[order]
    y[:] = y[order] * y
    order[:] = order[::-1] - 1
    y += np.sin(y[order]) * before
    return np.sum(y * y[order])


@program((7,))
def shifted_in_place(y):
    y[1:] = y[:-1] * y[1:]
    y[::2] += np.sin(y[::2])
    y[::-1] -= 2 * y
    return np.sum(y * y)


@program((4, 4))
def symmetrised_in_place(a):
    view = a.T
    a += view * a
    view[1:] *= np.cos(a[:-1])
    a[:, 0] = a.sum(axis=1)
    return np.sum(a * view)


@program((6,), (6,))
def read_before_it_is_written(x, y):
    before = x * y
    alias = x[:]
    alias *= before + 1
    y[:] = 0.5
    return np.sum(before * x * y)


@program((5, 6), (1,))
def diffusion(u, rate):
    for _ in range(3):
        u[1:-1, 1:-1] += 0.1 * rate[0] * (u[2:, 1:-1] + u[1:-1, :-2] - 2 * u[1:-1, 1:-1])
    return np.sum(u**2)


@program((3, 4), (4, 4))
def recurrent(inputs, weights):
    state, total = np.zeros(4), 0.0
    for x in inputs:
        state = np.tanh(weights @ state + x)
        total += np.sum(state * x)
    return total


@program((5, 4), (4,))
def made_matrix_times_vector(a, x):
    return np.sum(np.sin(np.exp(a) @ x) ** 2) + (x * x) @ np.cos(x)


@program((6,), (4, 6), dtype=complex)
@program((6,), (4, 6), dtype=np.complex64)
def waves(z, w):
    field = (np.exp(1j * z) * np.conj(w) / (2 + z * z)).sum(axis=0)
    return np.sum(np.abs(field) ** 2) + np.sum(field * z).real


@program((6,), dtype=np.float32)
def mixed_precision(x):
    wide = x.astype(np.float64) * np.arange(6)
    out = np.ones_like(x)
    out[:] = wide + x
    return np.sum(out * x) + np.sum(wide**2)
