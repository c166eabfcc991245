"""The dump of a function that is not one piece: its pieces, and the code that runs between them.

survey.py    runs the function once, and keeps examples of the values at each operation
activity.py  finds the values that may vary in any call that is like that one
pieces.py    cuts the numerical work into pieces, and compiles their adjoints
glue.py      rewrites what is left, so that it calls the pieces and records on a `Tape`
spelling.py  writes all that as a module
"""
