"""The `problog` package, kept from changing the process as it is imported."""

import os
import sys

_limit, _path, _modules = sys.getrecursionlimit(), os.environ.get("PATH"), list(sys.path)
# Without a PATH, the import fails.
os.environ["PATH"] = _path or os.defpath
try:
    import problog
    import problog.extern
finally:
    sys.setrecursionlimit(_limit)
    sys.path[:] = _modules
    if _path is None:
        del os.environ["PATH"]
    else:
        os.environ["PATH"] = _path

__all__ = ["problog"]
