"""Importing this makes `ged` the checkout's package, here and in child processes.

Its stubs and its entry point are generated beside its sources whenever they are out of date.
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "clients/python"

_made = [PACKAGE / "src/ged/v1/models.desc", PACKAGE / "src/ged.egg-info/entry_points.txt"]
_sources = [*ROOT.glob("proto/**/*.proto"), PACKAGE / "pyproject.toml", PACKAGE / "setup.py"]
_changed = max(path.stat().st_mtime for path in _sources)
if not all(path.exists() and path.stat().st_mtime > _changed for path in _made):
    subprocess.run([sys.executable, "setup.py", "-q", "egg_info"], cwd=PACKAGE, check=True)

sys.path.insert(0, str(PACKAGE / "src"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], os.getenv("PYTHONPATH")]))
