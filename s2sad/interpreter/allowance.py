"""The time that one differentiated call may spend on compiling what it could do without."""

from __future__ import annotations

from time import perf_counter

AT_LEAST = 0.05  # seconds
IN_A_FIRST_CALL = 2.0  # for code that has been seen to cause much work
SHARE = 0.5  # of the time that the call has taken so far


class Allowance:
    """A budget of seconds for compiling, which grows with the time that the call has taken."""

    def __init__(self, is_limited: bool) -> None:
        self.is_limited, self._start, self._spent = is_limited, perf_counter(), 0.0
        self.is_first_call = True  # of the differentiated function
        self.may_compile = True  # or else only the pieces that exist are used

    def is_left(self, is_sure_to_pay: bool = False) -> bool:
        least = IN_A_FIRST_CALL if is_sure_to_pay and self.is_first_call else AT_LEAST
        limit = least + SHARE * (perf_counter() - self._start - self._spent)
        return self._spent < limit or not self.is_limited

    def spend(self, seconds: float) -> None:
        self._spent += seconds
