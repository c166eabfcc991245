"""Jobs that pass through three stations, simulated event by event with a heap."""

import heapq
import itertools
from collections import deque

import numpy as np

GROUP = "loops"
WRT = 0


class Station:
    def __init__(self, speed):
        self.speed, self.waiting, self.busy = speed, deque(), False


def objective(speeds, arrivals, work):
    stations = [Station(speed) for speed in speeds]
    order = itertools.count()
    events = [(t, next(order), "arrive", job, 0) for job, t in enumerate(arrivals)]
    heapq.heapify(events)
    delays = []
    while events:
        now, _, kind, job, k = heapq.heappop(events)
        station = stations[k]
        if kind == "arrive":
            station.waiting.append(job)
        else:
            station.busy = False
            if k + 1 < len(stations):
                heapq.heappush(events, (now + 0.1, next(order), "arrive", job, k + 1))
            else:
                delays.append(now - arrivals[job])
        if station.waiting and not station.busy:
            job, station.busy = station.waiting.popleft(), True
            heapq.heappush(
                events, (now + work[job, k] / station.speed, next(order), "leave", job, k)
            )
    return np.mean(delays)


def make_args(scale=1):
    rng = np.random.default_rng(3)
    n = int(300 * scale)
    return (
        np.array([1.3, 1.2, 1.5]),
        np.cumsum(rng.exponential(1.0, n)),
        rng.gamma(4.0, 0.25, (n, 3)),
    )
