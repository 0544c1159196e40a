"""Replaces the tables of docs/performance.md by those that `make bench` has printed.

    paste_figures.py LOG

A section of the page begins with its script's path, and has as many tables as that script prints.
The sections of benchmarks that are not in the log stay as they are.
"""

import re
import sys
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs" / "performance.md"
TABLE = re.compile(r"(?:^\|.*\n)+", re.M)


def sections(text: str) -> list[str]:
    return re.split(r"^(?=## )", text, flags=re.M)


def paste(page: str, log: str) -> str:
    printed = {each.split()[1]: TABLE.findall(each) for each in sections(log)[1:]}

    def renewed(section: str) -> str:
        script = re.match(r"## .*\n\n`tests/bench/(\w+)\.py`", section)
        if not script or script[1] not in printed:
            return section
        tables, (first, *after) = printed[script[1]], TABLE.split(section)
        if len(tables) != len(after):
            sys.exit(f"{script[1]} printed {len(tables)} tables, and the page has {len(after)}")
        return first + "".join(table + text for table, text in zip(tables, after, strict=True))

    return "".join(map(renewed, sections(page)))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    PAGE.write_text(paste(PAGE.read_text(), Path(sys.argv[1]).read_text()))
