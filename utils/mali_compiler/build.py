"""Runs under emulation: builds each OpenCL file. The mock GPU can compile, but not run or flush."""

import ctypes
import sys
from ctypes import byref, c_void_p
from pathlib import Path

_ALL_DEVICES, _BUILD_LOG = ctypes.c_ulong(0xFFFFFFFF), 0x1183


def main(options: str, *paths: str) -> None:
    cl = ctypes.CDLL("libOpenCL.so.1")
    cl.clCreateContext.restype = cl.clCreateProgramWithSource.restype = c_void_p
    platform, device = c_void_p(), c_void_p()
    assert cl.clGetPlatformIDs(1, byref(platform), None) == 0
    assert cl.clGetDeviceIDs(platform, _ALL_DEVICES, 1, byref(device), None) == 0
    context = c_void_p(cl.clCreateContext(None, 1, byref(device), None, None, None))
    for path in paths:
        print("\n## FILE", path, flush=True)
        source = ctypes.c_char_p(Path(path).read_bytes())
        program = c_void_p(cl.clCreateProgramWithSource(context, 1, byref(source), None, None))
        failed = cl.clBuildProgram(program, 1, byref(device), options.encode(), None, None)
        ctypes.CDLL(None).fflush(None)
        log = ctypes.create_string_buffer(1 << 16)
        cl.clGetProgramBuildInfo(program, device, _BUILD_LOG, ctypes.c_size_t(len(log)), log, None)
        print("\n## FAILED" if failed else "\n## BUILT", *log.value.decode().split(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
