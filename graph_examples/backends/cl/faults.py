"""Puts a driver's failure in two sentences, the cause and the cure."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import pyopencl as cl

from graph_examples.backends.cl.discovery import DeviceInfo, next_device
from graph_examples.support.errors import DeviceError

# These add to every build's options.
_BUILD_VARIABLES = ("POCL_EXTRA_BUILD_FLAGS", "PYOPENCL_BUILD_OPTIONS")
# pip's and Debian's builds, which run the system's linker. Others may bring their own.
_NEEDS_LINKER = re.compile(r"Portable Computing Language (3\.0-rc2|.*\+debian)")
_OUT_OF_MEMORY = re.compile("ALLOCATION_FAILURE|OUT_OF_HOST_MEMORY|OUT_OF_RESOURCES|BUFFER_SIZE")
# A compiler's first complaint, less the file and line that it may name.
_COMPLAINT = re.compile(r"error: +(?:\S+:\d+:\d+(?: <.*?>)?: +)?(.+)", re.IGNORECASE)


def device_error(
    info: DeviceInfo, cause: str, cure: str, kind: type[DeviceError] = DeviceError
) -> DeviceError:
    following = next_device(info)
    message = f"OpenCL device {info.index} ({info.name}) {cause}. {cure}"
    return kind(message, info.name, str(following.index) if following else None)


@contextmanager
def reporting(info: DeviceInfo, action: str) -> Iterator[None]:
    """Turn the driver's errors into ours. `action` is what the device then cannot do."""
    try:
        yield
    except cl.Error as error:
        log = str(error)
        complaint = _COMPLAINT.search(log)
        detail = complaint[1] if complaint else log.partition("\n")[0].partition(" - ")[0]
        cause = f"cannot {action}: {detail.strip()[:200].rstrip('.')}"
        raise device_error(info, cause, _cure(info, log)) from error


def require_linker(info: DeviceInfo) -> None:
    """Refuse to build where PoCL would abort the process, which nothing can catch."""
    if _NEEDS_LINKER.match(info.driver) and not shutil.which("ld"):
        raise device_error(
            info,
            "cannot build kernels: there is no linker, ld, on the PATH",
            "Install one: sudo apt install binutils.",
        )


def _cure(info: DeviceInfo, log: str) -> str:
    if "unknown target CPU" in log:
        return (
            "This PoCL is older than the processor, so install a newer one: "
            "sudo apt install pocl-opencl-icd."
        )
    if "BUILD_" in log:
        heeded = _BUILD_VARIABLES if "Portable" in info.platform else _BUILD_VARIABLES[1:]
        if chosen := [name for name in heeded if os.environ.get(name)]:
            return f"Unset {' and '.join(chosen)}."
    if _OUT_OF_MEMORY.search(log):
        return "Free some memory, or use a smaller batch, image or data type."
    return "Update its driver, and check it with `python -m graph_examples doctor`."
