"""Flags a gradient whose value hangs on a comparison that ties.

A derivative counts its suspects as it runs (`counting`). If there are any, the function is run
again on nudged arguments, held to the same path (`lanes`), to see whether the sides part
(`watching`). `rules/comparisons.py` says what a suspect and a cause are.
"""
