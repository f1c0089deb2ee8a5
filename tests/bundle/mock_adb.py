"""Stands in for `adb`, with this machine as the device. It logs its calls beside itself.

A file `full` there fails every large push, and a file `drop` cuts the link during the next run.
"""

import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(sys.argv[0]).parent
_, serial, command, *words = sys.argv[1:]
with open(HERE / "log", "a") as log:
    print(command, *words, file=log)
if serial != "mock":
    sys.exit(f"adb: device '{serial}' not found")
if command == "shell":
    if "./run" in words[0] and (HERE / "drop").exists():
        (HERE / "drop").unlink()
        sys.exit("error: closed")
    subprocess.run(["sh", "-c", " ".join(words)])  # As an old adbd, it passes no status on.
elif command == "push" and (HERE / "full").exists() and Path(words[0]).stat().st_size > 1e6:
    Path(words[1]).write_bytes(b"half")
    sys.exit("adb: error: failed to copy: remote write failed: No space left on device")
else:
    shutil.copyfile(*words)
