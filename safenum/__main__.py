"""`python -m safenum`: stock JAX and safenum against mpmath, on this device."""

import sys

from safenum.report.cli import main

if __name__ == "__main__":
    sys.exit(main())
