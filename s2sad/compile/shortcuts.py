"""Generates the whole of a repeated gradient call as one function, guards first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from s2sad.compile.direct import Direct, Gradients
from s2sad.compile.invocation import Invocation
from s2sad.compile.ties.watching import Watched

Shortcut = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


def no_shortcut(callee: Any, args: Any, keywords: Any) -> None:
    return None


def shortcut(
    direct: Direct, call: Invocation, returned: Callable[[Any, Gradients], Any], form: str
) -> Shortcut:
    """Return what serves calls like this one, and gives None for any other.

    `returned` shapes the value and the gradients. `form` does so as a template, if it can.
    """
    program, inputs = direct.program, direct.program.specialisation.tracer.inputs
    if not call.is_as_given or call.passes:
        return no_shortcut
    leaves = "".join(f"{name}, " for name in inputs.variables(program.function.body.params))
    keywords = f"list(keywords) != {list(call.keywords)!r}" if call.keywords else "keywords"
    lines = [f"if len(args) != {len(call.args)} or {keywords}: return None"]
    if direct.may_be_entangled:
        lines.append(f"if direct.is_entangled(({leaves})): return None")
    runner = watched = direct.runner
    is_plain = sorted(direct.places, key=str) == sorted(((key, ()) for key in call.wrt), key=str)
    is_plain &= not program.on_device
    if form and is_plain and not program.outputs.stores and program.outputs.paths == [((), 0, ())]:
        names = [f"d{k}" for k in range(len(direct.places))]
        gradients = []
        for key in call.wrt:
            name, cls = names[direct.places.index((key, ()))], type(call[key])
            gradients.append(name if cls is np.ndarray else f"{inputs.name(cls)}({name})")
        counts = ""
        if isinstance(watched, Watched) and not program.written:  # this spares two calls
            runner = watched.counted.runner
            counts = "".join(f"n{k}, " for k in range(len(watched.counted.sites)))
        lines.append(f"try: value, {counts}{', '.join(names)} = runner.call({leaves})")
        lines.append("except MemoryError as error: direct.blame_tapes(error)")
        if counts:
            report = f"watched.report(({leaves}), watched.counted.suspects(({counts})))"
            lines.append(f"if {counts.replace(', ', ' or ')} False: {report}")
        lines.append(f"return {form.format(value='value', gradients=', '.join(gradients))}")
    else:
        call_text = "Invocation(callee, args, keywords)"
        lines.append(f"return returned(*direct.value_and_gradients({call_text}, ({leaves})))")
    shared = {"direct": direct, "returned": returned, "Invocation": Invocation}
    return inputs.guarded(lines, shared | {"runner": runner, "watched": watched})
