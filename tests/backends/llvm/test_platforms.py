"""What native code needs on machines other than the one that runs the tests."""

import ctypes
import subprocess
import sys
import types

import numpy as np
import pytest

from s2sad.backends.llvm.assembly import jit

CROSS_COMPILE = """
import sys
import numpy as np
from llvmlite import binding
import s2sad
from s2sad.backends.llvm import entry, program
from s2sad.backends.llvm.assembly import jit

def response(z):
    return np.sum(np.abs(np.exp(z) / (z + 3)) ** 2)

adjoint = s2sad.value_and_grad(response).ir(np.ones(4, complex))
jit.host()
binding.initialize_all_targets()
binding.initialize_all_asmprinters()
jit.host = lambda: (sys.argv[1], sys.argv[2], "")
for module, notes in entry.write_kernels(program.Program(adjoint)):
    print(jit._compile(module, notes).partition(b"\\0")[2][:4].hex())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there llvmlite writes only ELF")
@pytest.mark.parametrize(
    ("triple", "cpu", "magic"),
    [
        ("arm64-apple-darwin24.0.0", "apple-m1", "cffaedfe"),  # Mach-O
        ("aarch64-unknown-linux-gnu", "neoverse-v2", "7f454c46"),  # ELF
    ],
)
def test_complex_arrays_compile_for_arm(triple, cpu, magic, tmp_path):
    """An assertion in LLVM ends the process, so this takes one of its own."""
    (path := tmp_path / "cross.py").write_text(CROSS_COMPILE)
    printed = subprocess.check_output([sys.executable, path, triple, cpu], text=True)
    assert set(printed.split()) == {magic}


def test_windows_mathematics_comes_from_its_own_runtime(monkeypatch):
    runtime = types.SimpleNamespace(_hypotf=16, sin=32, _sin=48)
    with monkeypatch.context() as windows:
        windows.setattr(ctypes, "cdll", types.SimpleNamespace(ucrtbase=runtime))
        windows.setattr(sys, "platform", "win32")
        found = [jit._in_windows_runtime(name) for name in ("hypotf", "sin", "Py_IncRef")]
    assert found == [16, 32, None]


def test_single_precision_lengths_need_no_call_back(compiled):
    def lengths(x, z):
        return np.hypot(x, 2 * x), np.abs(z)

    arguments = np.float32([3, 4]), np.complex64([3 + 4j])
    kernel = compiled(lengths, *arguments)
    kernel.check(*arguments)
    assert kernel.call_backs == []
