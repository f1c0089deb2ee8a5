"""Retakes docs/report.png: runs a small suite and photographs its report in headless Chromium.

Arguments go to `benchmark`, such as --board=NAME.
Run it on a quiet machine, since readers see the times.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

PICTURE = Path(__file__).resolve().parent.parent / "docs" / "report.png"
_SUITE = Path(__file__).with_name("report_suite.toml")
_EXPORTS: dict[str, tuple[str, ...]] = {
    "squeezenet.onnx": ("squeezenet_v1_1",),
    "mobilenet_int8.tflite": ("mobilenet", "--type=QASYMM8_SIGNED"),
}
_PROGRAM = (sys.executable, "-m", "graph_examples")


def photograph(browser: str, page: Path, picture: Path, size: tuple[int, int]) -> None:
    """Draw the top of a local page, with every host name made unknown."""
    with tempfile.TemporaryDirectory() as profile:
        flags = [
            "--headless",
            "--hide-scrollbars",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            f"--user-data-dir={profile}",
            "--window-size={},{}".format(*size),
            f"--screenshot={picture}",
        ]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")  # Chromium's sandbox does not start for root.
        subprocess.run([browser, *flags, page.as_uri()], check=True, capture_output=True)


def main(flags: Sequence[str]) -> None:
    browser = shutil.which("chromium") or sys.exit("Install Chromium, which takes the picture.")
    with tempfile.TemporaryDirectory() as folder:
        for name, model in _EXPORTS.items():
            export = ["export", *model, "--weights=random", "-o", f"{folder}/{name}"]
            subprocess.run([*_PROGRAM, *export], check=True)
        page, suite = Path(folder, "report.html"), shutil.copy(_SUITE, folder)
        done = subprocess.run(
            [*_PROGRAM, "benchmark", f"--suite={suite}", f"--html={page}", *flags]
        )
        if done.returncode not in (0, 1):  # A missed limit is a result like any other.
            sys.exit(done.returncode)
        photograph(browser, page, PICTURE, (1160, 1200))
    print(f"Wrote {PICTURE}")


if __name__ == "__main__":
    main(sys.argv[1:])
