"""joblib's `Parallel` with one job, which is a plain loop in the calling thread."""

from __future__ import annotations

from typing import Any

from s2sad.interpreter.handlers import Args, Handler, Keywords, call_as_is
from s2sad.interpreter.python.iteration import iterate
from s2sad.interpreter.recording import Recording
from s2sad.runtime.reach import module_of


def serial_handler(function: Any, args: Args) -> Handler | None:
    """Return what stands in for a function of joblib that starts no thread or process."""
    if module_of(function) != "joblib.parallel":
        return None
    name = function.__code__.co_qualname  # the function itself bears the name of what it wraps
    if name.partition(".")[0] == "delayed":
        return call_as_is
    if name == "Parallel.__call__" and len(args) == 2 and args[0]._effective_n_jobs() == 1:
        return _run_tasks
    return None


def _run_tasks(run: Recording, function: Any, args: Args, keywords: Keywords) -> Any:
    parallel, tasks = args
    results = (run.call(task, *given, **named) for task, given, named in iterate(run, tasks))
    return results if parallel.return_generator else list(results)
