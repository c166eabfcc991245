"""The way from LLVM text to object code, through the disk cache, and into this process."""

from __future__ import annotations

import ctypes
import json
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import llvmlite
from llvmlite import binding

from s2sad.backends.llvm.assembly import exported
from s2sad.backends.llvm.assembly.module import LlvmModule
from s2sad.support import cache as disk
from s2sad.support.background import without_gil
from s2sad.support.errors import CannotCompile
from s2sad.support.recursion import compiling, in_llvm, this_thread

Notes = dict[str, Any]  # what the writer of a module needs to know again when it is loaded
_loaded: dict[str, Notes] = {}
_started: dict[str, tuple[threading.Thread, list[bytes]]] = {}


@cache
def host() -> tuple[str, str, str]:
    """Return the triple, the name and the features of this machine."""
    with in_llvm:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        # On Arm CPUs with complex instructions, such as Apple's, this pass aborts on some kernels.
        binding.set_option("s2sad", "-enable-complex-deinterleaving=false")
        try:
            features = binding.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on every system
            features = ""
        return binding.get_process_triple(), binding.get_host_cpu_name(), features


def has_fused_multiply_add() -> bool:
    triple, _, features = host()
    return "+fma" in features.split(",") or triple.startswith(("aarch64", "arm64"))


def _new_machine(level: int = 2) -> Any:
    triple, cpu, features = host()
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=level, codemodel="jitdefault", jit=True)


_machine = cache(_new_machine)


@cache
def _engine() -> Any:
    try:
        binding.check_jit_execution()
    except OSError as error:
        raise CannotCompile(
            "this system does not let a process run code that it has made"
        ) from error
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _new_machine())


@contextmanager
def _optimised(text: str, straight_vectors: bool = False, level: int = 2) -> Iterator[Any]:
    """Parse and optimise a module. `straight_vectors` also vectorises code outside loops.

    The module must be freed before its context, and the garbage collector keeps no such order.
    """
    machine = _machine(level)
    with binding.create_context() as context, binding.parse_assembly(text, context) as parsed:
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        parsed.verify()
        tuning = binding.create_pipeline_tuning_options(speed_level=level)
        tuning.loop_vectorization, tuning.slp_vectorization = True, straight_vectors
        builder = binding.create_pass_builder(machine, tuning)
        with builder, builder.getModulePassManager() as passes:
            passes.run(parsed, builder)
        yield parsed


def optimised(text: str) -> str:
    with in_llvm, _optimised(text) as parsed:
        return str(parsed)


def make_key(*parts: str) -> str:
    return disk.make_key(llvmlite.__version__, str(binding.llvm_version_info), *host(), *parts)


def load(
    key: str,
    build: Callable[[], tuple[LlvmModule, Notes]],
    link: Callable[[str], None] = lambda name: None,
) -> Notes:
    """Bring a module into the process, building it only if no cache has it. It then stays.

    `link` is first given each symbol that the module imports, and may load another module for it.
    """
    if key not in _loaded:
        header, _, code = (disk.read(key) or _built(key, build)).partition(b"\0")
        imports, notes = json.loads(header)
        for name in imports:
            link(name)
        with compiling, in_llvm:
            if key not in _loaded:
                engine = _engine()
                for name in imports:
                    _resolve(name)
                engine.add_object_file(binding.ObjectFileRef.from_data(code))
                engine.finalize_object()
                _loaded[key] = notes
    return _loaded[key]


def start(key: str, build: Callable[[], tuple[LlvmModule, Notes]]) -> bool:
    """Begin to compile a module that will soon be loaded, while the caller goes on in Python.

    Tell whether that is under way.
    """
    if key in _loaded or key in _started or this_thread.is_background or disk.read(key):
        return key in _started
    module, notes = build()
    payloads: list[bytes] = []

    def compile_ahead() -> None:
        with in_llvm:
            payloads.append(_compile(module, notes))
        disk.write(key, payloads[0])

    thread = threading.Thread(target=compile_ahead, name="s2sad LLVM")
    with suppress(RuntimeError):  # with no more threads, `load` does the work
        thread.start()
        _started[key] = thread, payloads
    return key in _started


def _built(key: str, build: Callable[[], tuple[LlvmModule, Notes]]) -> bytes:
    """LLVM works without the GIL, and other threads may run the compiler's stages meanwhile."""
    if started := _started.pop(key, None):
        with without_gil():
            started[0].join()
        if started[1]:  # or else a fork has left it without its thread
            return started[1][0]
    with compiling:
        module, notes = build()
    with without_gil(), in_llvm:
        if (payload := disk.read(key)) is None:  # or another thread has just compiled the same
            disk.write(key, payload := _compile(module, notes))
    return payload


def _compile(module: LlvmModule, notes: Notes) -> bytes:
    level = 2 if notes.get("optimises", True) else 0
    with _optimised(module.text(), notes.get("straight_vectors", False), level) as parsed:
        code: bytes = _machine(level).emit_object(parsed)
        # One call of LLVM, since on another thread each has to wait for the GIL.
        called = re.findall(r"^declare [^@]*@([\w.]+)", str(parsed), re.MULTILINE)
    # The optimisers bring in C functions of their own, as `exp2` for `pow`.
    imports = {*module.imports(), *(name for name in called if not name.startswith("llvm."))}
    return json.dumps([sorted(imports), notes]).encode() + b"\0" + code


def _resolve(name: str) -> None:
    """Make a symbol known to LLVM.

    LLVM would end the process over a missing symbol, so look for each one first.

    Numba gives the names of Python's exceptions another meaning, so ours have a prefix.
    """
    if address := exported.address_of(name) or _in_windows_runtime(name):
        provide(name, address)
    elif not binding.address_of_symbol(name):
        if not hasattr(ctypes.pythonapi, real := name.removeprefix("s2sad_")):
            raise CannotCompile(f"this Python does not provide the C function {real}")
        provide(name, ctypes.cast(getattr(ctypes.pythonapi, real), ctypes.c_void_p).value or 0)


def _in_windows_runtime(name: str) -> int | None:
    """Find a function in the C library that Python and NumPy use on Windows.

    LLVM's own search may end in the older `msvcrt`, whose mathematics is less accurate.
    """
    if sys.platform == "win32":
        runtime = ctypes.cdll.ucrtbase
        for spelling in name, f"_{name}":  # it has `_hypotf`, but no `hypotf`
            if hasattr(runtime, spelling):
                return ctypes.cast(getattr(runtime, spelling), ctypes.c_void_p).value
    return None


def provide(name: str, address: int) -> None:
    binding.add_symbol(name, address)


@cache
def address_of(name: str) -> int:
    """Find a function that has been loaded. Only the first search waits for LLVM."""
    with in_llvm:
        address: int = _engine().get_function_address(name)
    return address
