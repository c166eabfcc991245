"""Run as `python -m random_programs` from the folder `tools`. The status is 1 if any fails."""

from __future__ import annotations

import argparse
import math
import sys
import time
from collections import Counter
from contextlib import closing

from random_programs.workers import BATCH, Plan, try_seeds


def main() -> int:
    parser = argparse.ArgumentParser(prog="random_programs", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200, help="how many programs to write")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    parser.add_argument("--native", type=int, default=10, help="compile every so manyth natively")
    parser.add_argument("--routes", type=int, default=5, help="how many of the five to take")
    parser.add_argument("--shrink", type=int, default=2, help="failures of each kind to shrink")
    parser.add_argument("--only", default="", help="take the routes with this in their names")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this time")
    options = parser.parse_args()
    plan = Plan(options.native, options.routes, options.only, options.shrink)
    seeds = range(options.first, options.first + options.count)
    tally, failures, start = Counter[str](), 0, time.perf_counter()
    with closing(try_seeds(seeds, plan, options.jobs)) as outcomes:
        for done, outcome in enumerate(outcomes, 1):
            tally += outcome.tally
            if outcome.kind:
                failures += 1
                print(f"seed {outcome.seed}, {outcome.report}", flush=True)
            if done % BATCH == 0:
                print(f"{done} tried, {failures} failures", file=sys.stderr)
            if time.perf_counter() - start > options.seconds:
                break
    for name, count in sorted(tally.items()):
        print(f"{count:7} {name}")
    print(f"{failures:7} failures, in {time.perf_counter() - start:.0f} s")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
