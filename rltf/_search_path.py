"""Takes the working directory off `sys.path` under `python -m rltf`, before rltf imports anything else.

Python puts it first, where a file in somebody else's run directory could stand in for NumPy or TensorFlow.
Only `os` and `sys` are safe to import here, since Python has loaded them already.
"""

import os
import sys

# While Python imports the package for -m, that flag stands in `argv` in the place of the module's name.
if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)] in ("rltf", "-mrltf") and not sys.flags.safe_path:
    _is_checkout = __file__ == os.sep.join([sys.path[0], "rltf", "_search_path.py"])  # noqa: PTH118
    if not _is_checkout:
        del sys.path[0]
