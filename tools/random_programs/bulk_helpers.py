"""What random programs keep many of."""

import numpy as np


class Member:
    def __init__(self, k, v):
        self.k, self.v, self.friend, self.marks = k, v, self, []

    def act(self, s):
        return np.sin(self.k + s)


class Guest(Member):
    def act(self, s):
        self.k = 0.5 * self.k
        return np.cos(self.friend.k * s)


OUTSIDERS = [(Member if k % 4 else Guest)(0.0, np.zeros(1)) for k in range(70)]


def fresh(members, x):
    """Make objects from outside the same at the start of each call."""
    for k, member in enumerate(members):
        member.k, member.v = 0.01 * k, np.full(len(x), 0.02 * k)
        member.friend, member.marks = members[k * k % len(members)], [0.5]
    return members
