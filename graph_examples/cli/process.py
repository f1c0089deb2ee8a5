"""What the command does to the whole process: Ctrl-C, and a quiet end."""

import gc
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Callable

BAD_INPUT = 2
INTERRUPTED = 128 + signal.SIGINT
CLOSED_PIPE = 128 + signal.SIGPIPE
_SECONDS_TO_CLEAN_UP = 0.4


def own_process(command: Callable[[], int]) -> int:
    """Run a command that is all this process is for, and return its exit status."""
    try:
        _watch_for_interrupt()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # Labels and paths may not fit the locale.
        status = command()
        if sys.stdout:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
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


def _watch_for_interrupt() -> None:
    """Python raises KeyboardInterrupt only between calls, and a native one may take minutes."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)

    def watch() -> None:
        while signal.SIGINT not in os.read(signals, 64):
            pass
        time.sleep(_SECONDS_TO_CLEAN_UP)
        os._exit(INTERRUPTED)

    threading.Thread(target=watch, name="interrupt", daemon=True).start()
