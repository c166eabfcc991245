"""One call of a function of pandas that can reach an active value."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from s2sad.interpreter.handlers import Args, Keywords
from s2sad.interpreter.pandas.cells import Indexer, Mismatch
from s2sad.interpreter.pieces import offer_within_allowance
from s2sad.interpreter.recording import Recording
from s2sad.interpreter.refusals import name_of
from s2sad.support.errors import CannotCompile

FOLLOW: Any = object()  # what a handler returns to have the function's source interpreted


class TableCall(NamedTuple):
    """A call of one of pandas' functions or methods, with the recording that makes it."""

    run: Recording
    function: Any
    args: Args
    keywords: Keywords

    @property
    def name(self) -> str:
        return str(self.function.__name__)

    @property
    def subject(self) -> Any:
        return self.args[0]

    @property
    def table(self) -> Any:
        """The subject or, if that is an indexer such as `.loc`, the table that it indexes."""
        return self.subject.obj if isinstance(self.subject, Indexer) else self.subject

    @property
    def is_in_place(self) -> bool:
        return self.keywords.get("inplace") is True

    def make(self) -> Any:
        """Let pandas make the call, out of the interpreter's sight."""
        return self.function(*self.args, **self.keywords)

    def given(self, name: str, default: Any = None) -> Any:
        """Return the argument for a parameter, or `default` if the call leaves it out."""
        place = _places(self.function).get(name, len(self.args))
        return self.args[place] if place < len(self.args) else self.keywords.get(name, default)

    def replacing(self, name: str, value: Any) -> TableCall:
        place = _places(self.function).get(name, len(self.args))
        if place < len(self.args):
            return self._replace(args=(*self.args[:place], value, *self.args[place + 1 :]))
        return self._replace(keywords=self.keywords | {name: value})

    def on(self, subject: Any) -> TableCall:
        return self._replace(args=(subject, *self.args[1:]))

    def method(self, subject: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
        """Call another method, in sight of the interpreter."""
        return self.run.call(getattr(subject, name), *args, **keywords)

    @contextmanager
    def refusing(self) -> Iterator[None]:
        """Turn a `Mismatch` into the refusal of this call."""
        try:
            yield
        except Mismatch:
            self.run.refusals.refuse(
                name_of(self.function),
                f"It is given values that depend on {self.run.variables}, and what pandas does "
                "with them for these arguments is not covered.",
                "Use other options, or do this step with NumPy on the arrays from to_numpy().",
            )

    def compute(self, function: Any, *args: Any) -> Any:
        """Call a function of plain arrays, as one piece if there is time to compile it."""
        outcome = offer_within_allowance(self.run, function, args, {})
        return self.run.call(function, *args) if isinstance(outcome, CannotCompile) else outcome

    def axis(self, default: int = 0) -> int | None:
        """Return the number of the axis that the call names. None means all."""
        axis = self.given("axis", default)
        if axis is None:
            return None
        return (
            int(axis in (1, "columns")) if axis in (0, 1, "index", "rows", "columns") else default
        )


@lru_cache(maxsize=1024)
def _places(function: Any) -> dict[str, int]:
    """Return the place of each positional parameter, even one that a decorator hides."""
    parameters = inspect.signature(inspect.unwrap(function)).parameters.values()
    return {p.name: k for k, p in enumerate(parameters) if p.kind <= p.POSITIONAL_OR_KEYWORD}


TableHandler = Callable[[TableCall], Any]
H = TypeVar("H", bound=TableHandler)
_handlers: dict[str, list[tuple[Any, TableHandler]]] = {}


def methods(classes: Any, names: str, is_fallback: bool = False) -> Callable[[H], H]:
    """Register the handler of some methods, or with `classes=None` of some of pandas' functions."""

    def decorate(handler: H) -> H:
        for name in names.split():
            known = _handlers.setdefault(name, [])
            known.insert(len(known) if is_fallback else 0, (classes, handler))
        return handler

    return decorate


def handler_for(name: str, subject: Any = None) -> TableHandler | None:
    """Return the handler that was registered last among those that fit."""
    for classes, handler in _handlers.get(name, ()):
        if subject is None if classes is None else isinstance(subject, classes):
            return handler
    return None
