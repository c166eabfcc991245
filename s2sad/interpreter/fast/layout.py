"""The data that the fast paths share with Python."""

from __future__ import annotations

from enum import IntEnum, IntFlag, auto
from typing import Any

import numpy as np


class Operand(IntFlag):
    """The kinds of operand. But for `OTHER`, each stands for exact built-in classes."""

    ABSENT = auto()  # the call has fewer operands
    INTEGER = auto()  # int or np.int64
    FLAG = auto()  # bool or np.bool_
    REAL = auto()  # a constant float or np.float64
    ACTIVE_REAL = auto()
    NONE = auto()
    TEXT = auto()
    SEQUENCE = auto()  # a list or a tuple
    DICT = auto()
    ITERABLE = auto()  # another whose items are references, such as a range or a zip
    SLICE = auto()  # of integers and None
    ARRAY = auto()  # a constant array of numbers
    ACTIVE_ARRAY = auto()
    CLASS = auto()  # whose metaclass is `type`
    OTHER = auto()
    SURPLUS = auto()  # added to the kind of the last operand that is tested, if more follow


KIND_BITS, TESTED_OPERANDS = 16, 4


class Action(IntEnum):
    """What a fast path does. One may still find that it has to leave the work to later cases."""

    END = 0  # of a list of cases
    CALL = auto()
    CALL_FOR_CONSTANT = auto()  # and make sure that the result is not active
    CALL_IF_INERT = auto()  # if the operands meet the `Demand` that is the case's code
    RECORD = auto()  # call an elementwise function, and add an entry to the flat tape
    RECORD_ARRAYS = auto()  # likewise, by way of `doubles.py`
    RECORD_IN_PYTHON = auto()  # by the function of `products.py` whose number is the case's code
    CALL_METHOD = auto()  # a special method of the operand whose number is the case's code
    CONSTRUCT = auto()
    COMPARE = auto()
    TEST_ITEMS = auto()  # as `any` does if the case's code is 1, or else `all`
    GET_ATTRIBUTE = auto()  # a code of 1 says that a getter in C only gives a reference
    ASK_FOR_ATTRIBUTE = auto()  # by `hasattr`, or `getattr` with a default
    PEEK_AT_ATTRIBUTE = auto()  # if that runs no code and raises nothing
    SET_ATTRIBUTE = auto()
    GET_ELEMENT = auto()
    SET_ELEMENT = auto()
    LOAD_GLOBAL = auto()
    LOAD_CELL = auto()
    UNPACK = auto()
    FIRST = auto()  # give the first operand
    NOTHING = auto()  # give None
    COUNT_TRY = auto()  # add the case's code to the blocks that could catch an exception
    DECLINE_AGAIN = auto()  # answer an offer as it was answered before
    END_LOOP = auto()  # give None, if that is how the loop's offer was answered


class Demand(IntFlag):
    """What the operands of a call must be, alone or in built-in containers."""

    DATA = auto()  # constant numbers and arrays, text, dtypes and built-in classes
    COMPARABLE = auto()  # constants that compare as those of Python's own do, or by identity
    KEY = auto()  # text, integers, and what is hashed by its identity
    CLASSES = auto()  # whose test of an instance does not look into it
    ALWAYS_TRUE = auto()  # with no method that tells its truth
    OF_THE_SECOND = auto()  # the others may be anything, but a key's first is a dict or a set
    OF_EVERY_OTHER = auto()  # from the first on
    NO_TAINT = auto()  # and no active value may have become text


class Permit(IntFlag):
    """What the state of a recording has to allow for a fast path to be taken."""

    RUN = auto()
    RECORD = auto()  # the tape serves one backward pass only
    WRITE = auto()  # no data is reached in two ways
    POSITIONAL = auto()  # the call has no keywords


# A case of a recipe. `kinds` has a set of `Operand` for each operand.
CASE = np.dtype([("action", "i8"), ("kinds", "u8"), ("permits", "i8"), ("code", "i8")])


class InSite(IntEnum):
    """The items of the list that stands for one operation in instrumented code."""

    CASES = 0
    OBSERVER = auto()  # what the operation is reported to, or None
    MARK = auto()  # what the handlers are to call in the callee's place, with it; or None
    KEY = auto()  # under which the trend of a comparison is kept
    NAMES = auto()  # of a call's keywords, or of an operator's special methods; or None


class InShortcut(IntEnum):
    """The items of the list that lets a function be entered, or a loop begun, with no offer."""

    USES = 0  # that are left
    TARGET = auto()  # the instrumented function, or why the loop was declined
    PARAMETERS = auto()  # their names, with None for those that have to be given by position
    POSITIONAL = auto()  # how many of them may be
    FLAGS = auto()  # of the code, which say whether it takes further arguments


class InState(IntEnum):
    """The items of the list that the native functions of a recording are bound to."""

    REGISTERS = 0  # an array, with the items of `Register`
    NUMBERS = auto()  # the hash table of active numbers, as bytes
    STARTS = auto()  # these four are the shadow table's, for arrays
    ALLOCATIONS = auto()
    FREED = auto()
    FORGET_FREED = auto()
    REGION_OF = auto()
    RUN = auto()
    DISPATCH = auto()
    TOOLS = auto()  # what an instrumented function is given before its arguments
    IDENTITY = auto()
    RULES = auto()  # the list that holds the version of the rules
    KNOWN_RULES = auto()  # the version for which the recipes hold
    SHORTCUTS = auto()
    RECIPES = auto()
    LEARN = auto()
    TRENDS = auto()
    SUSPECT = auto()
    RECORD_ARRAYS = auto()
    RECORDERS = auto()
    TEXT_TAINT = auto()
    INSTRUMENTED = auto()  # a dict by the identities of instrumented code
    GO_ON = auto()  # does an operation whose first method has given NotImplemented
    REJECT_RESULT = auto()  # of an `__init__`
    TAPE = auto()
    TRACE = auto()
    CHUNK = auto()
    TOUCHED = auto()  # the allocations that entries name
    OPEN_SEGMENT = auto()


class InSearch(IntEnum):
    """The items of the list that describes a search of all that some values reach."""

    REACHED = 0  # a list, to which it adds each object but the numbers and text
    FOLLOWED = auto()  # the libraries whose globals and classes count
    WANTED = auto()  # a dict by identities, of objects that are given to the judge
    JUDGE = auto()  # is given those, active numbers and arrays. If it answers true, that ends it.
    TAKES_ANY_ARRAY = auto()  # or else those that are certainly constant are not judged
    FACTS = auto()  # a dict by the identities of classes, modules and code, with `InFacts`
    LEARN = auto()  # adds the facts about an object, and returns them
    HELD_BY = auto()  # for the objects that native code cannot open
    GLOBALS_READ = auto()


class InFacts(IntEnum):
    """The items of the tuple of what a search needs to know about a class, a module or code."""

    LIBRARY = 0
    DETAIL = auto()  # a class's `Holder`; or code's globals, all its names, and those it may import


class Holder(IntEnum):
    """How a search finds what the instances of a class hold."""

    NOTHING = 0
    TRAVERSED = auto()  # as by the garbage collector
    CLASS = auto()
    MODULE = auto()
    IN_PYTHON = auto()


class Register(IntEnum):
    """The items of the array of integers in a recording's state."""

    PERMITS = 0
    USED = auto()  # entries of the present chunk
    BASE = auto()  # entries before it
    TAPE_LENGTH = auto()  # when the present segment was opened
    TRACE_LENGTH = auto()


# An entry of the flat tape. The result of entry k has the slot ~k, and a constant has the slot 0.
# For an element, `first` is the place of its allocation in `TOUCHED` and `offset` its place there.
ENTRY = np.dtype(
    {
        "names": ["code", "classes", "first", "second", "a", "offset", "b", "result"],
        "formats": ["i4", "i4", "i8", "i8", "f8", "i8", "f8", "f8"],
        "offsets": [0, 4, 8, 16, 24, 24, 32, 40],
    }
)
READ, WRITE, FIRST_FUNCTION = range(3)  # codes; a write takes `second`, whose value is `b`
DOUBLE = np.dtype(float)  # the one dtype of arrays that the fast paths compute with
CLASSES = float, np.float64, int  # `classes` is the place of a's here, plus 4 times that of b's
FACTORS = 2  # of a partial derivative, which multiply an adjoint in turn

MOST_AXES = 4  # of the arrays on which native code applies the chain rule
SMALLEST_TABLE = 2048  # rows


def table_bytes(rows: Any) -> Any:
    """Return the size of a table of numbers.

    It has their count and a mask, then rows of a number and its slot, and then a list of them.
    """
    return 16 + 20 * rows
