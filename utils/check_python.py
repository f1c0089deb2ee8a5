"""Says in one line why this Python cannot run the project. Any Python 3 can run this file."""

import importlib.util
import struct
import sys


def complaint() -> str:
    if struct.calcsize("P") < 8:
        return (
            "This Python is 32-bit, and the dependencies are built only for 64-bit systems: "
            "install a 64-bit (arm64) image of the operating system."
        )
    if tuple(sys.version_info[:2]) < (3, 11):
        return (
            "Python " + sys.version.split()[0] + " is too old: install 3.11 or newer, "
            "then run 'make PYTHON=python3.11'."
        )
    if not all(importlib.util.find_spec(module) for module in ("venv", "ensurepip")):
        return "Python's venv module is missing: run 'sudo apt install python3-venv'."
    return ""


if __name__ == "__main__":
    sys.exit(complaint() or 0)
