"""Run as `python -m random_programs` from the folder `tools`. The status is 1 if any fails."""

from __future__ import annotations

import argparse
import gc
import math
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

from random_programs.author import write_function
from random_programs.compare import Failure, find_failure, routes_for
from random_programs.shrink import shrink


def _smallest(text: str, seed: int, failure: Failure, folder: Path) -> str:
    def fails(candidate: str) -> bool:
        found = find_failure(candidate, seed, [failure.route], folder)
        return found is not None and found.kind == failure.kind

    return shrink(text, fails)


def main() -> int:
    parser = argparse.ArgumentParser(prog="random_programs", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200, help="how many programs to write")
    parser.add_argument("--native", type=int, default=10, help="compile every so manyth natively")
    parser.add_argument("--routes", type=int, default=4, help="of the four that run as NumPy")
    parser.add_argument("--shrink", type=int, default=2, help="failures of each kind to shrink")
    parser.add_argument("--only", default="", help="take the routes with this in their names")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start none after this")
    options = parser.parse_args()
    tally, kinds, start = Counter[str](), Counter[str](), time.perf_counter()
    warnings.simplefilter("ignore")
    gc.set_threshold(200_000)  # the compiler's caches make frequent collections slow
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(options.first, options.first + options.count):
            if time.perf_counter() - start > options.seconds:
                break
            text = write_function(seed)
            native = options.native > 0 and seed % options.native == 0
            routes = routes_for(seed, native, options.routes)
            routes = [route for route in routes if options.only in str(route)]
            if failure := find_failure(text, seed, routes, Path(folder), tally):
                kinds[failure.kind] += 1
                print(f"seed {seed}, {failure.route}: {failure.kind}", flush=True)
                if kinds[failure.kind] <= options.shrink:
                    smallest = _smallest(text, seed, failure, Path(folder))
                    print(failure.detail, smallest, "", sep="\n", flush=True)
    for name, count in sorted(tally.items()):
        print(f"{count:7} {name}")
    print(f"{kinds.total():7} failures, in {time.perf_counter() - start:.0f} s")
    return int(bool(kinds))


sys.exit(main())
