"""Checks every #include against the table of folders in docs/architecture.md.

A file may include from its own row, from the rows that its row names, and from whatever those may
include. Static libraries link in any order, so the build alone would not notice a cycle.
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SERVICE_SCHEMA, SERVICE_FOLDER = "ged/v1/service.pb-c.h", "core/api/"
MOST_MODULES = 24


def read_table(page: str) -> dict[str, set[str]]:
    """For each folder, all the folders that it may include."""
    table = page.split("| May include |")[1].split("\n\n")[0]
    allowed: dict[str, set[str]] = {}
    for row in table.splitlines()[2:]:
        _, own, _, others, _ = (re.findall(r"`([\w/]+/)`", cell) for cell in row.split("|"))
        reach = set(own).union(*(allowed[other] for other in others))
        allowed.update(dict.fromkeys(own, reach))
    return allowed


def faults(root: Path) -> list[str]:
    allowed = read_table((root / "docs/architecture.md").read_text())

    def folder_of(path: str) -> str | None:
        return max((each for each in allowed if path.startswith(each)), key=len, default=None)

    found = []
    tops = {folder.split("/")[0] for folder in allowed}
    files = sorted(file for top in tops for file in (root / top).rglob("*.[ch]"))
    for file in files:
        path = str(file.relative_to(root))
        own = folder_of(path)
        if own is None:
            found.append(f"{path}: its folder has no row in the table")
            continue
        for header in re.findall(r'^#include "(.*)"', file.read_text(), re.M):
            other = SERVICE_FOLDER if header == SERVICE_SCHEMA else folder_of(header)
            if other and other not in allowed[own]:
                found.append(f"{path}: {own} may not include {header}")
    for folder in sorted({file.parent for file in files}):
        count = len({file.stem for file in files if file.parent == folder})
        if count > MOST_MODULES:
            found.append(f"{folder.relative_to(root)}/: {count} modules, over {MOST_MODULES}")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults(ROOT)) or None)
