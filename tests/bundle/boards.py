"""This machine as a board: behind an sshd or a dropbear on loopback, or behind a mock adb."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from graph_examples.backends.board.machine import disconnect

EVERY_LINK = pytest.mark.parametrize("board", ["sshd", "dropbear", "adb", "old-adb"], indirect=True)
AWKWARD = 'it\'s $(touch hacked) `x` ; "folder"'


@dataclass
class FakeBoard:
    url: str
    folder: Path  # On the board.
    client: Path  # Holds the stand-in for ssh or adb, its settings and its log.

    @property
    def flag(self):
        return f"--remote={self.url}"

    @property
    def files(self):
        return list(self.folder.glob("*/*"))

    def hang_up(self):
        """End the link as a command's exit does, and count the connections since the last time."""
        disconnect()
        wait_for(lambda: not self.programs())
        count = len((self.client / "log").read_text().splitlines())
        (self.client / "log").write_text("")
        return count

    def programs(self):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (process / "exe").readlink().is_relative_to(self.folder):
                    found.append(process)
        return found

    def servers(self):
        """The programs that are given a model, as the agent is not."""
        with suppress(OSError):
            return [p for p in self.programs() if (p / "cmdline").read_bytes().count(b"\0") > 3]
        return []


def start(*words, **options):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def fake_board(kind, tmp_path, monkeypatch):
    folder, client = tmp_path / AWKWARD, tmp_path / "client"
    folder.mkdir()
    client.mkdir()
    (client / "log").touch()
    monkeypatch.setenv("PATH", f"{client}{os.pathsep}{os.environ['PATH']}")
    with (_ssh if kind in _SERVERS else _adb)(kind, client) as host:
        board = FakeBoard(f"{host}{folder}", folder, client)
        yield board
        board.hang_up()
    assert not list(tmp_path.rglob("hacked"))


def _write_program(path, script):
    path.write_text(script)
    path.chmod(0o755)


@contextmanager
def _adb(kind, client):
    script = Path(__file__).with_name("mock_adb.py").read_text()
    _write_program(client / "adb", f"#!{sys.executable}\n{script}")
    if kind == "old-adb":
        (client / "terminal").touch()
    yield "adb://mock"


@contextmanager
def _ssh(kind, client):
    """The client is the system's, with settings of the test's own."""
    server, ssh = shutil.which(kind, path="/usr/sbin:/usr/bin"), shutil.which("ssh")
    if not (server and ssh):
        pytest.skip(f"{kind} or ssh is not installed")
    start("ssh-keygen", "-t", "ed25519", "-N", "", "-f", client / "user", check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, host_key, environment = _SERVERS[kind](server, client, f"127.0.0.1:{port}")
    (client / "known").write_text(f"[127.0.0.1]:{port} {host_key}")
    settings = f"IdentityFile {client}/user\nUserKnownHostsFile {client}/known\nBatchMode yes\n"
    (client / "config").write_text(f"{settings}KexAlgorithms curve25519-sha256\n")
    script = f'#!/bin/sh\necho ssh >>{client}/log\nexec {ssh} -F {client}/config "$@"\n'
    _write_program(client / "ssh", script)
    with subprocess.Popen(command, env=os.environ | environment) as process:
        try:
            wait_for(lambda: _is_listening(port))
            yield f"ssh://{getpass.getuser()}@127.0.0.1:{port}"
        finally:
            process.terminate()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _sshd(program, client, address):
    start("ssh-keygen", "-t", "ed25519", "-N", "", "-f", client / "host", check=True)
    with suppress(PermissionError):
        os.makedirs("/run/sshd", exist_ok=True)
    options = [f"ListenAddress {address}", f"AuthorizedKeysFile {client}/user.pub"]
    options += ["StrictModes no", "PidFile none", "UsePAM yes", "PasswordAuthentication no"]
    command = [program, "-D", "-f", os.devnull, "-h", client / "host", *(f"-o{o}" for o in options)]
    return command, (client / "host.pub").read_text(), {}


def _dropbear(program, client, address):
    """It reads keys only from the user's home, so nss_wrapper gives it a home of the test's own."""
    if not (wrapper := next(Path("/usr/lib").glob("*/libnss_wrapper.so"), None)):
        pytest.skip("libnss-wrapper is not installed")
    made = start("dropbearkey", "-t", "ed25519", "-f", client / "host", check=True)
    (home := client / "home").mkdir(0o700)
    (home / ".ssh").mkdir(0o700)
    shutil.copy(client / "user.pub", home / ".ssh/authorized_keys")
    user, ids = getpass.getuser(), f"{os.getuid()}:{os.getgid()}"
    (client / "passwd").write_text(f"{user}:x:{ids}::{home}:/bin/sh\n")
    (client / "group").write_text(f"{user}:x:{os.getgid()}:\n")
    environment = {f"NSS_WRAPPER_{name.upper()}": client / name for name in ("passwd", "group")}
    command = [
        program,
        "-F",
        "-E",
        "-s",
        "-p",
        address,
        "-r",
        client / "host",
        "-P",
        client / "pid",
    ]
    key = next(line for line in made.stdout.splitlines() if line.startswith("ssh-ed25519"))
    return command, key + "\n", environment | {"LD_PRELOAD": wrapper}


_SERVERS = {"sshd": _sshd, "dropbear": _dropbear}
