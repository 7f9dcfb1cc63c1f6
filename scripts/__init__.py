"""The commands, one module each. In an installed wheel, this package is `hone_vla.scripts`."""

import sys
from importlib.util import find_spec
from pathlib import Path

# With the working folder on PYTHONPATH, a user's own algos/ or vla.py would shadow Hone's.
_ROOT = next(path for path in Path(__file__).resolve().parents if (path / "vla/trust.py").is_file())
for _name in ("vla", "sims", "algos", "real"):
    _origin = getattr(find_spec(_name), "origin", None)
    if not (_origin and Path(_origin).resolve().parents[1] == _ROOT):
        sys.path.insert(0, str(_ROOT))
