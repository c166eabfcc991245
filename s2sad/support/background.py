"""Compiles in a second thread, while calls go on with the code that they have.

There is no queue, and no thread while there is no work. A job starts when its owner asks after it
and no other is running. So a job that a fork or Ctrl-C has left without a thread starts again, and
one whose owner is never called again costs nothing.
"""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import perf_counter, sleep
from typing import Any, Generic, TypeVar

from s2sad.support.failures import pass_on_interruption
from s2sad.support.recursion import deep_stack, this_thread

T = TypeVar("T")
# A job and the calls take turns with the GIL. These are seconds.
CALLS_TURN, JOBS_TURN = 0.00025, 0.004  # while calls are short
LONG_CALL, REST = 0.03, 0.015  # a job that has seen no call end for so long rests for so long
_unfinished: weakref.WeakSet[Job[Any]] = weakref.WeakSet()


class _Abandoned(BaseException):
    """The program is ending, and a job's result is no longer worth waiting for."""


class Job(Generic[T]):
    """Work whose result, or exception, is collected by the thread that polls for it."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._outcome: tuple[T] | Exception | None = None
        self._next_poll = 0.0
        _unfinished.add(self)

    def poll(self) -> bool:
        """Help the work along, and tell whether it is done.

        A thread that has let go of the GIL, as at each file that it reads, waits 5 ms for a busy
        thread to give it back. That would slow a job many times over, so the caller stands back.
        """
        if self._outcome is None and perf_counter() >= self._next_poll:
            if not (workers := _workers()):
                self._start()
            for worker in workers:
                worker.join(JOBS_TURN) if worker.needs_gil else sleep(0)
                worker.calls_turn = perf_counter()
            self._next_poll = perf_counter() + CALLS_TURN
        return self._outcome is not None

    def result(self) -> T:
        assert self._outcome is not None
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome[0]

    def _start(self) -> None:
        if self._outcome is not None:  # its thread has only just ended
            return
        if threading.main_thread().is_alive():
            try:
                return _Worker(self.run).start()
            except RuntimeError as error:  # this process can have no more threads
                pass_on_interruption(error)
        self.run()

    def run(self) -> None:
        """Do the work in this thread."""
        try:
            try:
                self._outcome = (self._work(),)
            except RecursionError:  # the limit is the whole process's, so it is raised only now
                with deep_stack:
                    self._outcome = (self._work(),)
        except Exception as error:
            if not this_thread.is_background:
                pass_on_interruption(error)
            self._outcome = error
        _unfinished.discard(self)


class _Worker(threading.Thread):
    """The thread of one job. It is no daemon, since LLVM must not be running as a process ends."""

    def __init__(self, work: Callable[[], None]) -> None:
        super().__init__(name="s2sad compiler", daemon=False)
        self._work = work
        self.needs_gil = True
        self.calls_turn = perf_counter()  # when they last had one

    def run(self) -> None:
        this_thread.is_background = True
        with suppress(_Abandoned):
            self._work()


def _workers() -> list[_Worker]:
    return [each for each in threading.enumerate() if type(each) is _Worker and each.is_alive()]


def give_way() -> None:
    """Let a background job rest now and then, and end it if the program has ended.

    NumPy lets go of the GIL in each operation, so a call gets nowhere while a job keeps taking it.
    """
    if this_thread.is_background and isinstance(worker := threading.current_thread(), _Worker):
        if not threading.main_thread().is_alive():
            raise _Abandoned
        if perf_counter() - worker.calls_turn > LONG_CALL:
            sleep(REST)
            worker.calls_turn = perf_counter()


@contextmanager
def without_gil() -> Iterator[None]:
    """Enclose work in C that calls need not stand back for."""
    give_way()
    workers = [worker for worker in _workers() if worker is threading.current_thread()]
    for worker in workers:
        worker.needs_gil = False
    try:
        yield
    finally:
        for worker in workers:
            worker.needs_gil = True


def wait() -> None:
    """Finish every job, so that the next call of its owner takes the new code."""
    for worker in _workers():
        worker.join()
    for job in list(_unfinished):
        job.run()


class _InQuietThread(threading.local):
    """The pattern of a warnings filter that matches all messages in some threads only."""

    match: Callable[[str], object] = ().__contains__  # no Python code, so no switch of threads


_quiet = _InQuietThread()


@contextmanager
def ignoring_warnings() -> Iterator[None]:
    """Ignore warnings. In the background, the calls that go on meanwhile must still give theirs."""
    if not this_thread.is_background:
        with warnings.catch_warnings(action="ignore"):
            yield
        return
    filters: Any = warnings.filters
    before, _quiet.match = _quiet.match, id  # which is true of every message
    filters.insert(0, entry := ("ignore", _quiet, Warning, None, 0))
    try:
        yield
    finally:
        _quiet.match = before
        with suppress(ValueError):  # the user has reset the filters
            filters.remove(entry)
