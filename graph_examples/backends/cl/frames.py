"""Fits frames to one input of a program, on its device."""

from typing import Any

import numpy as np
import pyopencl as cl

from graph_examples.backends.cl import binaries
from graph_examples.backends.cl.device import OpenDevice
from graph_examples.backends.cl.frame_kernel import GROUP, NAME, TAP_WORK, frame_kernel
from graph_examples.backends.cl.schedule import Buffer, BufferRole, Launch, Schedule
from graph_examples.backends.compiler import TensorPlace
from graph_examples.frames.block import Word
from graph_examples.frames.fitting import Fitter, Fitting
from graph_examples.frames.frame import Frame

_WORK_WORDS = [Word.COLUMNS, Word.ROWS, Word.COLUMN_TAPS, Word.ROW_TAPS]


class DeviceFitter:
    """`handle` is the kernel, and `launch` says how much of it there is to run."""

    def __init__(
        self, device: OpenDevice, fitting: Fitting, place: TensorPlace, buffer: Any
    ) -> None:
        self._context, self._offset = device.context, place.offset
        self._fitter = Fitter(fitting, place.strides[1:], threads=0)
        source, items = frame_kernel(fitting)
        self.launch = Launch(0, NAME, items, GROUP, 0, 0, [(0, 0)] * 3)
        alone = Schedule([source], [Buffer(BufferRole.ARENA, 0)], [self.launch], [], [], [], "")
        self.handle = cl.Kernel(binaries.build(device, alone)[0].program, NAME)
        self.handle.set_arg(0, buffer)
        for start in (1, 3, 5):
            self.handle.set_arg(start, np.uint64(0))

    def aim(self, frame: Frame) -> list[Any]:
        """Set the kernel's arguments, and return the buffers that must live until it has run."""
        self._fitter.aim(frame, self._offset)
        words, flags = self._fitter.words, cl.mem_flags
        buffers = [
            cl.Buffer(self._context, flags.READ_ONLY | flags.USE_HOST_PTR, hostbuf=frame.data),
            cl.Buffer(self._context, flags.READ_ONLY | flags.COPY_HOST_PTR, hostbuf=words),
        ]
        for index, buffer in enumerate(buffers, 1):
            self.handle.set_arg(2 * index, buffer)
        self.launch = self.launch._replace(work=TAP_WORK * int(words[_WORK_WORDS].prod()))
        return buffers
