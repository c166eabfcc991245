"""A stand-in for CuPy that keeps its arrays in NumPy's, and runs kernels' text on the CPU.

Like CuPy it has no scalars, mixes with no array of the host, and passes kernels whatever it is
given: numbers by value, and arrays as the address of their first element.
"""

import ctypes
import functools
import subprocess
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
from numpy.lib.stride_tricks import as_strided

GRID = Path(__file__).with_name("cuda_grid.h")
C_LINKAGE = 'extern "C"'  # dropped, so that many kernels of one name fit one library


def on_host(value):
    if isinstance(value, list | tuple):
        return type(value)(map(on_host, value))
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("an array of the host was given to CuPy")
    return value.held if isinstance(value, ndarray) else value


def on_device(value):
    if isinstance(value, tuple | list):
        return tuple(map(on_device, value))
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def lifted(function):
    def call(*args, **keywords):
        with np.errstate(all="ignore"):
            return on_device(
                function(*on_host(args), **{k: on_host(v) for k, v in keywords.items()})
            )

    call.__name__ = getattr(function, "__name__", "")
    return call


class ndarray:
    __array_priority__, __hash__ = 100, None

    def __init__(self, held):
        self.held = held

    def get(self):
        return self.held.copy()

    def diagonal(self, offset, axis1, axis2):
        view = self.held.diagonal(offset, axis1, axis2)
        view.flags.writeable = True
        return ndarray(view)

    @property
    def __cuda_array_interface__(self):
        return self.held.__array_interface__

    def __array__(self, *args, **keywords):
        raise TypeError("CuPy converts to NumPy only with .get()")

    def __array_ufunc__(self, ufunc, method, *args, **keywords):
        return lifted(getattr(ufunc, method))(*args, **keywords)

    def __array_function__(self, function, types, args, keywords):
        return lifted(function)(*args, **keywords)

    def __getitem__(self, index):
        parts = on_host(index if isinstance(index, tuple) else (index,))
        is_open = not any(part is ... for part in parts)
        return ndarray(self.held[(*parts, ...) if is_open else parts])  # an element is a view


for name in ("shape", "strides", "dtype", "ndim", "size", "itemsize", "flags", "T", "real", "imag"):
    setattr(ndarray, name, property(lambda array, name=name: on_device(getattr(array.held, name))))
ndarray.base = property(lambda array: on_device(array.held.base))
_ARITHMETIC = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
]
for name in [
    *[
        "copy",
        "astype",
        "reshape",
        "ravel",
        "sum",
        "any",
        "all",
        "max",
        "min",
        "item",
        "conj",
        "fill",
        "transpose",
    ],
    *(f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r", "i")),
    *(
        f"__{name}__"
        for name in ["lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "abs", "invert", "setitem"]
    ),
    *(f"__{name}__" for name in ["len", "bool", "int", "float", "complex"]),
]:
    setattr(ndarray, name, lifted(getattr(np.ndarray, name)))


def empty(shape, dtype=float):
    """Fill it with what no test expects, so that an element that is never written shows."""
    return ndarray(np.full(shape, 77).astype(dtype))


def as_argument(value):
    if isinstance(value, ndarray):
        return np.array(value.held.ctypes.data, np.uint64)
    assert isinstance(value, int | float | complex | np.generic), f"CuPy cannot pass {value!r}"
    return np.array(value)


class Kernels:
    """The kernels that have been made. Those that wait are compiled together at the next launch."""

    def __init__(self, compiler, folder):
        self.compiler, self.folder = compiler, folder
        self.names, self.entries, self.launched = {}, {}, []

    def RawKernel(self, code, name, options=()):
        self.names[code] = name
        return functools.partial(self.launch, code)

    def launch(self, code, grid, block, args):
        if code not in self.entries:
            self.compile([text for text in self.names if text not in self.entries])
        assert type(args) is tuple and min(grid) > 0 and max(grid[1:], default=1) < 2**16
        self.launched.append((code, grid))
        values = [as_argument(arg) for arg in args]
        shape = np.array([*(*grid, 1)[:2], *block, "__syncthreads" in code])
        addresses = np.array([value.ctypes.data for value in values], np.uint64)
        sizes = np.array([value.itemsize for value in values])
        status = self.entries[code](
            shape.ctypes, addresses.ctypes, sizes.ctypes, ctypes.c_long(len(args))
        )
        assert status != 1, "the arguments do not fit the kernel"
        assert status != 2, "the threads of a block wait at different barriers"

    def compile(self, texts):
        parts = [f'#include "{GRID}"']
        for k, text in enumerate(texts):
            kernel = f"grid::k{k}::{self.names[text]}"
            parts += [
                f"namespace grid::k{k} {{\n{text.replace(C_LINKAGE, '')}\n}}",
                f'extern "C" int launch{k}(long* shape, void** args, long* sizes, long count) {{',
                f"  return grid::launch<{kernel}>({kernel}, shape, args, sizes, count);\n}}",
            ]
        path = self.folder / f"kernels{len(self.entries)}.so"
        flags = [
            "-std=c++17",
            "-shared",
            "-fPIC",
            "-ffp-contract=off",
            "-fno-gnu-unique",
            "-w",
            "-x",
            "c++",
            "-",
        ]
        subprocess.run(
            [self.compiler, *flags, "-o", path], input="\n".join(parts), text=True, check=True
        )
        library = ctypes.CDLL(str(path))
        self.entries |= {text: getattr(library, f"launch{k}") for k, text in enumerate(texts)}


def modules(kernels):
    """Return the stand-ins by their names in `sys.modules`."""
    made = {name: ModuleType(name) for name in ("cupyx", "cupyx.scipy", "cupyx.scipy.special")}
    vars(made["cupyx.scipy.special"]).update(
        dict.fromkeys(["erf", "erfc", "expit", "gammaln", "ndtr"])
    )
    for source in (np, np.linalg, np.fft):
        name = source.__name__.replace("numpy", "cupy")
        made[name] = module = ModuleType(name)
        for key in source.__all__:
            if callable(value := getattr(source, key)) and not isinstance(value, type):
                setattr(module, key, lifted(value))
    cupy = made["cupy"]
    cupy.ndarray, cupy.empty, cupy.RawKernel, cupy.kernels = (
        ndarray,
        empty,
        kernels.RawKernel,
        kernels,
    )
    cupy.add.at = lifted(np.add.at)
    cupy.asarray = asarray
    cupy.lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=lifted(as_strided)))
    cupy.asnumpy = lambda array: array.get() if isinstance(array, ndarray) else array
    return made


def asarray(data, dtype=None):
    if isinstance(data, ndarray):
        return data if dtype in (None, data.dtype) else data.astype(dtype)
    return ndarray(np.array(data if isinstance(data, np.ndarray) else on_host(data), dtype))
