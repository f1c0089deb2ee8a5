"""What the command does to the whole process: Ctrl-C, SIGTERM, and a quiet end."""

import gc
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from graph_examples.support.files import remove_open_partials

BAD_INPUT = 2
INTERRUPTED = 128 + signal.SIGINT
CLOSED_PIPE = 128 + signal.SIGPIPE
_SECONDS_TO_CLEAN_UP = 0.4
_SECONDS_TO_SAVE = 10
_has_results = threading.RLock()


def own_process(command: Callable[[], int]) -> int:
    """Run a command that is all this process is for, and return its exit status."""
    try:
        _watch_for_interrupt()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # Labels and paths may not fit the locale.
        status = command()
        if sys.stdout:
            sys.stdout.flush()
    except KeyboardInterrupt as stop:
        return stop.status if isinstance(stop, _Stopped) else INTERRUPTED
    except OSError as error:
        is_closed = isinstance(error, BrokenPipeError)
        if not is_closed:
            print(
                f"ERROR: Cannot write the results: {error.strerror}.", file=sys.stderr, flush=True
            )
        # Python flushes again as it ends, and would complain.
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        return CLOSED_PIPE if is_closed else BAD_INPUT
    gc.freeze()  # Collecting on the way out would only cost time.
    return status


@contextmanager
def time_to_save(is_needed: bool = True) -> Iterator[None]:
    """Give a block that catches Ctrl-C some seconds in which to save its results."""
    with _has_results if is_needed else nullcontext():
        yield


class _Stopped(KeyboardInterrupt):
    """Unwinds the command as Ctrl-C does, for any signal that asks it to end."""

    def __init__(self, number: int) -> None:
        self.status = 128 + number


def _stop(number: int, _: object) -> None:
    raise _Stopped(number)


def _watch_for_interrupt() -> None:
    """End the process soon after a signal, even inside a native call that takes minutes."""
    asking = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    heeded = [number for number in asking if signal.getsignal(number) != signal.SIG_IGN]
    for number in heeded:
        signal.signal(number, _stop)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)

    def watch() -> None:
        while (number := os.read(signals, 1)[0]) not in heeded:
            pass
        time.sleep(_SECONDS_TO_CLEAN_UP)
        _has_results.acquire(timeout=_SECONDS_TO_SAVE)
        remove_open_partials()
        os._exit(128 + number)

    threading.Thread(target=watch, name="interrupt", daemon=True).start()
