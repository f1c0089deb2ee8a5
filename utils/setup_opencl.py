"""Sees to it that some OpenCL device works, or says how to get one. It never fails the set-up."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from graph_examples.backends.cl.diagnosis import has_gpu
from graph_examples.measure.checkup import find_working_device
from graph_examples.measure.isolation import Failure, call_isolated

PACKAGE = "pocl-opencl-icd"
_SECONDS = 120


def main(root: Path = Path("/")) -> None:
    failure = _failure()
    if failure is None:
        return
    advice = f"To run OpenCL on the processor: sudo apt install {PACKAGE}"
    if (root / "etc/OpenCL/vendors/pocl.icd").exists():
        advice = f"{PACKAGE} is installed already."
    # Beside a GPU, a processor's device would only hide that the GPU's driver needs mending.
    elif os.geteuid() == 0 and shutil.which("apt-get") and not has_gpu(root):
        _say(f"No OpenCL device works here. Installing {PACKAGE} ...")
        if _install():
            failure, advice = _failure(), f"{PACKAGE} is now installed."
    if failure:
        _say(f"No OpenCL device works, so neon stands in for cl. {failure.reason}\n{advice}")


def _failure() -> Failure | None:
    """Asked in a new process, since a driver may crash, and a loader looks for drivers once."""
    answer, _ = call_isolated(find_working_device, timeout=_SECONDS)
    return answer if isinstance(answer, Failure) else None


def _install() -> bool:
    _apt("update")  # One broken source fails this, and the install may still work.
    return _apt("install", "--yes", "--no-install-recommends", PACKAGE)


def _apt(*words: str) -> bool:
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    quiet = subprocess.DEVNULL
    done = subprocess.run(["apt-get", "-qq", *words], env=environment, stdin=quiet, stdout=quiet)
    return done.returncode == 0


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
