"""What is not differentiated stays Python, inside a piece.

An operation of the user's that the specialiser cannot trace becomes a *call-back*: compiled code
makes that very call, in program order. Its result is an *opaque* value, on which every operation
is a call-back too, until it meets the piece's own numbers under a guard.

- `state`: what one trace knows of this, and what it asks of the next one
- `calls`: the default that takes the place of giving up
- `emitting`: the writing of one call-back
- `callees`, `operands`: what may be called, and what may be handed to it
- `guards`: from opaque values to numbers and arrays
- `loops`: loops over opaque iterables
- `stores`: counters in globals, classes and dicts, which need no call-back
- `checks`: what must hold of the finished trace
"""
