import inspect

import pytest

from s2sad.backends.python import load
from s2sad.frontend import lower
from s2sad.frontend.bytecode import parameter_names
from s2sad.ir import verify


@pytest.fixture
def lowered():
    """Give a function's twin, which runs its IR."""

    def twin(function):
        ir = lower(function.__code__)
        verify(ir)
        loaded = load(ir, single=True)

        def run(*args, **keywords):
            call = inspect.signature(function, follow_wrapped=False).bind(*args, **keywords)
            call.apply_defaults()
            return loaded(function, *map(call.arguments.get, parameter_names(function.__code__)))

        return run

    return twin
