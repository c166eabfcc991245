"""Generates the whole of a repeated gradient call as one function, guards first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from s2sad.compile.invocation import Invocation
from s2sad.compile.ties.watching import Watched
from s2sad.compile.whole import Gradients, WholeCall

Shortcut = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


def no_shortcut(callee: Any, args: Any, keywords: Any) -> None:
    return None


def shortcut(
    whole: WholeCall, call: Invocation, returned: Callable[[Any, Gradients], Any], form: str
) -> Shortcut:
    """Return what serves calls like this one, and gives None for any other.

    `returned` shapes the value and the gradients. `form` does so as a template, if it can.
    """
    piece, inputs = whole.piece, whole.piece.inputs
    if not call.is_as_given or call.options.passes:
        return no_shortcut
    leaves = "".join(f"{name}, " for name in inputs.variables(piece.function.body.params))
    keywords = f"list(keywords) != {list(call.keywords)!r}" if call.keywords else "keywords"
    lines = [f"if len(args) != {len(call.args)} or {keywords}: return None"]
    if whole.may_be_aliased:
        lines.append(f"if whole.is_aliased(({leaves})): return None")
    if piece.attempts:
        lines.append("if whole.piece.attempts.is_resting: return None")
    runner = watched = whole.adjoint.runner
    is_plain = sorted(whole.places, key=str) == sorted(((key, ()) for key in call.wrt), key=str)
    is_plain &= not inputs.on_device
    if form and is_plain and not piece.outputs.stores and piece.outputs.paths == [((), 0, ())]:
        names = [f"d{k}" for k in range(len(whole.places))]
        gradients = []
        for key in call.wrt:
            name, cls = names[whole.places.index((key, ()))], type(call[key])
            gradients.append(name if cls is np.ndarray else f"{inputs.name(cls)}({name})")
        counts = ""
        if isinstance(watched, Watched) and not (piece.written or watched.counted.needs_log):
            runner = watched.counted.runner
            counts = "".join(f"n{k}, " for k in range(len(watched.counted.sites)))
        lines.append(f"try: value, {counts}{', '.join(names)} = runner.call({leaves})")
        lines.append("except MemoryError as error: whole.blame_tapes(error)")
        if counts:
            report = f"watched.report(({leaves}), watched.counted.suspects(({counts})))"
            lines.append(f"if {counts.replace(', ', ' or ')} False: {report}")
        lines.append(f"return {form.format(value='value', gradients=', '.join(gradients))}")
    else:
        call_text = "Invocation(callee, args, keywords)"
        lines.append(f"return returned(*whole.value_and_gradients({call_text}, ({leaves})))")
    shared = {"whole": whole, "returned": returned, "Invocation": Invocation}
    return inputs.guarded(lines, shared | {"runner": runner, "watched": watched})
