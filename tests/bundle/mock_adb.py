"""Stands in for `adb`, with this machine as the device. It logs its calls beside itself.

Files there change it. With `terminal`, a shell gets one, as from an old adbd. With `small`, no file
may pass a megabyte. With `drop`, the link is cut once as many bytes have gone to the device.
"""

import os
import pty
import resource
import select
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

HERE = Path(sys.argv[0]).parent


def shell(command):
    if (HERE / "small").exists():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
    is_terminal = (HERE / "terminal").exists()
    near, far = pty.openpty() if is_terminal else (end.detach() for end in socket.socketpair())
    subprocess.Popen(["sh", "-c", command], stdin=far, stdout=far, stderr=far)
    os.close(far)
    allowed = int((HERE / "drop").read_text()) if (HERE / "drop").exists() else float("inf")
    with suppress(OSError):  # As an old adbd, it passes no status on.
        while True:
            source = select.select([0, near], [], [])[0][0]
            if not (content := os.read(source, 4096)):
                return
            allowed -= len(content) if source == 0 else 0
            if allowed < 0:
                (HERE / "drop").unlink()
                sys.exit("error: closed")
            while content:
                content = content[os.write(near if source == 0 else 1, content) :]


_, serial, command, *words = sys.argv[1:]
with open(HERE / "log", "a") as log:
    print(command, file=log)
if serial != "mock":
    sys.exit(f"adb: device '{serial}' not found")
if command == "shell":
    shell(" ".join(words))
else:
    shutil.copyfile(*words)
