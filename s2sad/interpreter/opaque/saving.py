"""Saving, plotting and hashing. An active value may leave by these, but no float may come back."""

from __future__ import annotations

import io
import marshal
import pickle
import struct
from typing import Any

import numpy as np

from s2sad.interpreter.handlers import Args, Keywords, handles
from s2sad.interpreter.opaque.barrier import Barrier
from s2sad.interpreter.packages import defining_module, package_of
from s2sad.interpreter.python.unseen import call_unseen
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.refusals import name_of
from s2sad.interpreter.taint import given_to
from s2sad.runtime.memory import same_bits
from s2sad.runtime.structure import attributes, is_leaf, store

# These keep what they are given in objects and globals of their own.
_KEEPING = "matplotlib.", "mpl_toolkits.", "h5py."
_SAVING = ("scipy.io.",)
_WRITERS = io.BufferedWriter, io.BufferedRandom, io.BytesIO, io.FileIO


def is_for_output(function: Any) -> bool:
    """Tell whether a function belongs to a library that plots or saves, and is not followed."""
    return f"{defining_module(function)}.".startswith((*_KEEPING, *_SAVING))


@handles(np.save, np.savez, np.savez_compressed, np.ndarray.tofile, np.ndarray.dump)
@handles(pickle.dump, pickle.Pickler.dump, marshal.dump, *(cls.write for cls in _WRITERS))
def save(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    if not run.reaches_active(args, keywords):
        return run.plain(callee, args, keywords)
    result = call_unseen(run, callee, args, keywords)
    run.text_taint.add_saved(given_to(callee, args, keywords))
    if callee is np.ndarray.tofile and (len(args) > 2 or "sep" in keywords):
        run.text_taint.is_set = True
    return result


@handles(np.ndarray.tobytes, np.ndarray.dumps, pickle.dumps, marshal.dumps)
@handles(struct.pack, struct.Struct.pack)
def _to_bytes(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    if run.reaches_active(args, keywords):
        return hashed(run, callee, args, keywords)
    result = run.plain(callee, args, keywords)
    is_watched = run.fingerprints.taken and type(result) is bytes
    return run.fingerprints.take(result, args) if is_watched else result


def hashed(run: Recording, callee: Any, args: Args, keywords: Keywords) -> Any:
    """Make a call that reads the bytes of active values, and gives bytes, a hash or a hasher."""
    result = call_unseen(run, callee, args, keywords)
    run.text_taint.add(b"")
    given = given_to(callee, args, keywords)
    taken = run.fingerprints.take(given[0] if result is None else result, given)
    return None if result is None else taken


def output(run: Recording, function: Any, args: Args, keywords: Keywords) -> Any:
    """Call a function for which `is_for_output` holds."""
    if not f"{defining_module(function)}.".startswith(_KEEPING):
        return save(run, function, args, keywords)
    arrays = [x for x in (*args, *keywords.values()) if type(x) is np.ndarray and is_leaf(x)]
    before = [array.copy() for array in arrays]
    result = call_unseen(run, function, args, keywords)
    run.expose(package_of(function))
    if package_of(function) == "h5py":
        run.text_taint.add_saved(())
    refusal = run.refusals.prepare(
        f"a number that {name_of(function)} gives back",
        f"It may have been computed from a value that depends on {run.variables}, which was "
        "plotted or saved.",
        "Compute it from that value itself.",
    )
    if not all(map(same_bits, arrays, before)):
        raise run.refusals.remember(refusal.error())
    result = _barred(run, barrier := Barrier(run, refusal), result, package_of(function))
    barrier.record(run, ())
    return result


def _barred(run: Recording, barrier: Barrier, value: Any, package: str | None) -> Any:
    """Return a result with its floats behind a barrier, as are those of its public attributes."""
    if is_leaf(value):
        if run.slot_of(value):
            return value
        return barrier.add(run, value.copy() if isinstance(value, np.ndarray) else value)
    if isinstance(value, str):
        run.text_taint.add(value)
    elif type(value) in (list, tuple):
        items = [_barred(run, barrier, item, package) for item in value]
        return value if all(a is b for a, b in zip(items, value)) else type(value)(items)
    elif type(value) is dict:
        items = [_barred(run, barrier, item, package) for item in value.values()]
        is_same = all(a is b for a, b in zip(items, value.values()))
        return value if is_same else dict(zip(value, items))
    elif package_of(value) == package and not isinstance(value, type):
        for name, held in attributes(value).items():
            if not name.startswith("_") and (is_leaf(held) or type(held) in (list, tuple)):
                store(value, ("attr", name), _barred(run, barrier, held, None))
    return value
