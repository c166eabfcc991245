"""`python -m s2sad` is the `s2sad` command."""

import sys

from s2sad.cli import main

sys.exit(main())
