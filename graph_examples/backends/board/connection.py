"""Starts a board's agent, through the system's own `ssh` or `adb`.

That takes one connection, or three if the agent must be copied first.
"""

import os
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress

from graph_examples.backends.board.address import Address
from graph_examples.backends.board.link import Link
from graph_examples.backends.compiler import Architecture
from graph_examples.backends.native.programs import agent_id, agent_program
from graph_examples.support.errors import BoardError
from graph_examples.support.tables import printable

# A 32-bit shell on a 64-bit kernel says armv8l, and a static 64-bit program still runs there.
ARCHITECTURES: dict[str, Architecture] = {
    "aarch64": "aarch64",
    "armv8l": "aarch64",
    "x86_64": "x86_64",
}
# A FAT folder has no modes, and as it is often mounted, only files with such names may run.
PROGRAM_SUFFIX = ".exe"
CANNOT_EXECUTE = 126  # A shell's status.
FULL_DISK_CURE = "Free some space, or end the address in another folder, as in ssh://HOST/mnt/usb."
NOEXEC_CURE = "End the address in a folder whose files may run: one not mounted noexec."

_FOLDER_NAME = "graph_examples_remote"
_USUAL_PARENTS = {"ssh": '"${XDG_CACHE_HOME:-$HOME/.cache}"', "adb": "/data/local/tmp"}
_SSH_OPTIONS = ("ConnectTimeout=15", "ServerAliveInterval=5", "ServerAliveCountMax=4")
_PACKAGES = {"ssh": "openssh-client", "adb": "adb"}
_LAST_LINE_OF_GREETING = re.compile(rb"(@ready|@ended \d+)\r*\n$")
_SILENT_SECONDS = 120  # The agent answers within seconds, unless its disk holds it up.
_SECONDS_TO_END = 2


def dial(address: Address) -> Link:
    """Connect to a board. Nothing outside one folder of ours is written there."""
    agent = f'{agent_id()}-"$(uname -m)"{PROGRAM_SUFFIX}'
    if (shell := _Shell(address, f"./{agent}")).is_ready:
        return Link(shell.stream, shell.hang_up)
    if shell.architecture not in ARCHITECTURES:
        raise BoardError(
            f"{address} is {printable(shell.architecture)}, and our programs need aarch64 or "
            "x86-64 Linux."
        )
    partial = f"partial-{os.urandom(8).hex()}"
    _copy(address, agent_program(ARCHITECTURES[shell.architecture]), f"{shell.folder}/{partial}")
    install = f"chmod 700 {partial} 2>/dev/null; mv -f {partial} {agent}"
    if (shell := _Shell(address, f"{install} && ./{agent}")).is_ready:
        return Link(shell.stream, shell.hang_up)
    raise BoardError(
        f"{address} will not start a program in {printable(shell.folder)}: {shell.complaint}. "
        f"{NOEXEC_CURE}"
    )


def last_line(text: str) -> str:
    line = text.strip().rpartition("\n")[2].strip()
    return printable(line.removeprefix("ERROR: ")[:600].rstrip("."))


class _Shell:
    """A command in our folder on the board. Unless it `is_ready`, it has ended."""

    def __init__(self, address: Address, command: str) -> None:
        parent = shlex.quote(address.folder) if address.folder else _USUAL_PARENTS[address.program]
        folder = f"{parent}/{_FOLDER_NAME}"
        # The status comes in the output: an old adb passes none on, and ssh has its own 255.
        script = (
            f"umask 077; mkdir -p {folder} && cd {folder} && echo && "
            f'echo "@board $(uname -m) $(pwd)" && {{ {command}; }}; echo "@ended $?"'
        )
        words = _shell_command(address, script)
        self._address, self._errors = address, tempfile.TemporaryFile()  # noqa: SIM115
        self.stream, far_end = socket.socketpair()
        with far_end:
            # Ctrl-C must spare the connection, so that the results so far can still be had.
            shielded = ["/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh", *words]
            self._process = subprocess.Popen(
                shielded, stdin=far_end.fileno(), stdout=far_end.fileno(), stderr=self._errors
            )
        try:
            greeting = self._read_greeting()
        except BaseException as error:
            cause = "no answer" if isinstance(error, TimeoutError) else "the connection closed"
            message = self.hang_up(cause)
            raise BoardError(message) if isinstance(error, OSError) else error from None
        self.is_ready = greeting.rstrip().endswith("@ready")
        said = greeting.rpartition("@ended")[0]  # An old adb mixes both streams.
        self.complaint = "" if self.is_ready else self._end() or last_line(said)
        if not (found := re.search(r"^@board (\S*) ([^\r\n]*)", greeting, re.MULTILINE)):
            raise BoardError(
                f"Cannot make a folder on {address}: {self.complaint}. {FULL_DISK_CURE}"
            )
        self.architecture, self.folder = found.groups()

    def hang_up(self, cause: str) -> str:
        check = "adb devices" if self._address.program == "adb" else "ssh with no command"
        return (
            f"Cannot reach {self._address}: {self._end() or cause}. "
            f"Check the board and the link with {check}."
        )

    def _read_greeting(self) -> str:
        """Read up to the agent's first line or the shell's last. A login script may print too."""
        self.stream.settimeout(_SILENT_SECONDS)
        greeting = b""
        while not _LAST_LINE_OF_GREETING.search(greeting[-32:]):
            if not (more := self.stream.recv(4096)):
                raise ConnectionError
            greeting += more
        return os.fsdecode(greeting)

    def _end(self) -> str:
        """Stop ssh or adb, and return its last words."""
        self.stream.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_END)
        self._process.kill()
        self._process.wait()
        with self._errors as errors:
            errors.seek(0)
            return last_line(errors.read().decode(errors="replace"))


def _copy(address: Address, content: bytes, path: str) -> None:
    with tempfile.NamedTemporaryFile(prefix="graph-examples-") as file:
        file.write(content)
        file.seek(0)
        if address.program == "adb":
            command = [_client(address), "-s", address.name, "push", file.name, path]
        else:
            quoted = shlex.quote(path)
            command = _shell_command(address, f"cat >{quoted} || {{ rm -f {quoted}; exit 1; }}")
        done = subprocess.run(command, stdin=file, capture_output=True, errors="replace")
    if done.returncode:
        complaint = last_line(done.stderr or done.stdout) or "the connection closed"
        raise BoardError(f"Cannot copy a program to {address}: {complaint}. {FULL_DISK_CURE}")


def _shell_command(address: Address, script: str) -> list[str]:
    command = shlex.join(["sh", "-c", script])
    if address.program == "adb":
        return [_client(address), "-s", address.name, "shell", command]
    port = ["-p", address.port] if address.port else []
    options = [f"-o{setting}" for setting in _SSH_OPTIONS]
    return [_client(address), "-T", *options, *port, "--", address.name, command]


def _client(address: Address) -> str:
    name = address.program
    if not (program := shutil.which(name)):
        raise BoardError(f"There is no {name} here. Install it: apt install {_PACKAGES[name]}")
    return program
