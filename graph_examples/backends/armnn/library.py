"""Finds pyarmnn, which Debian installs outside any virtual environment."""

import importlib.machinery
import importlib.util
import logging
import sys
from typing import Any

from graph_examples.support.cpu import is_arm
from graph_examples.support.errors import TargetError

DEBIAN_PACKAGES = "/usr/lib/python3/dist-packages"
_MODULE = "pyarmnn"


def install_line() -> str:
    backends = ("gpuacc", "cpuacc", "cpuref") if is_arm() else ("cpuref",)
    packages = " ".join(f"libarmnn-{backend}-backend22" for backend in backends)
    return f"sudo apt install python3-pyarmnn {packages}"


def import_pyarmnn() -> Any:
    """Import Arm NN's Python package.

    Only that one package comes from Debian's folder, whose old NumPy must stay out of sight.
    """
    if _MODULE in sys.modules:
        return sys.modules[_MODULE]
    spec = importlib.machinery.PathFinder.find_spec(_MODULE, [*sys.path, DEBIAN_PACKAGES])
    if spec is None or spec.loader is None:
        raise TargetError(f"Arm NN is not installed. On Debian 12, run `{install_line()}`.")
    logging.getLogger(_MODULE).setLevel(logging.ERROR)  # It warns of each parser that it lacks.
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (ImportError, AssertionError) as error:
        for name in [name for name in sys.modules if name.split(".")[0] == _MODULE]:
            del sys.modules[name]
        raise TargetError(
            f"{spec.origin} does not load in Python {sys.version.split()[0]} ({error}). Make the "
            f"virtual environment with /usr/bin/python3, after `{install_line()}`."
        ) from error
    return module
