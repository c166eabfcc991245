"""Logging a value does not differentiate it."""

import logging

from s2sad.rules.common import returning
from s2sad.rules.numpy.constants import members
from s2sad.rules.registry import constant

LEVELS = "debug info warning error critical exception log"

for owner in logging, logging.Logger, logging.LoggerAdapter:
    constant(*members(owner, LEVELS), effect=True, probe=returning(None))
constant(logging.Logger.isEnabledFor, effect=True, probe=returning(True))
