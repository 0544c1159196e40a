"""Measures deployment over several devices against its targets.

deployment.py [MEASURE...]
"""

import sys

from harness import Measure, report

MEASURES: dict[str, Measure] = {}

if __name__ == "__main__":
    sys.exit(report(MEASURES, sys.argv[1:]))
