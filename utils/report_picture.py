"""Retakes docs/report.png: runs a small sweep and photographs its report in headless Chromium.

Arguments replace the sweep's own. Run it on a quiet machine, since readers see the times.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

PICTURE = Path(__file__).resolve().parent.parent / "docs" / "report.png"
_SWEEP = ("resnext50", "mobilenet_v2", "--targets=neon,cl,cpu")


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


def main(sweep: Sequence[str]) -> None:
    browser = shutil.which("chromium") or sys.exit("Install Chromium, which takes the picture.")
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "report.html")
        command = [sys.executable, "-m", "graph_examples", "benchmark", *sweep, f"--html={page}"]
        subprocess.run(command, check=True)
        photograph(browser, page, PICTURE, (1160, 1080))
    print(f"Wrote {PICTURE}")


if __name__ == "__main__":
    main(sys.argv[1:] or _SWEEP)
