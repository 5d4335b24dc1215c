"""A target at the far end of a real sshd on loopback, whose interpreter is a real Python 3.8 with an old torch."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from support.engines import OLD_PYTHON, needs_old_python

SSHD = shutil.which("sshd")
pytestmark = pytest.mark.skipif(not SSHD, reason="needs openssh-server")


def eventually(condition, seconds=90):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.1)


class Cable:
    """Carries connections to a port, until it is pulled."""

    def __init__(self, far_port):
        self.listener, self.far_port = socket.create_server(("127.0.0.1", 0)), far_port
        self.port, self.ends, self.silenced = self.listener.getsockname()[1], [], []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                pair = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.far_port))
                self.ends += pair
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if source not in self.silenced:
                    sink.sendall(data)
            if source not in self.silenced:
                sink.shutdown(socket.SHUT_WR)

    def silence(self):
        """As a dead link does: nothing arrives any more, and neither end is told."""
        self.silenced = list(self.ends)

    def hang_up(self):
        for end in self.ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.hang_up()
        for one in (self.listener, *self.ends):
            one.close()


class Board:
    def __init__(self, folder, project, cable):
        self.folder, self.project, self.cable = folder, project, cable
        self.cache = folder / "it's a $(touch planted) cache"
        (folder / "known").write_text(f"[127.0.0.1]:{cable.port} {(folder / 'host.pub').read_text()}")
        (folder / "ssh_config").write_text(
            f"Host board\nHostName 127.0.0.1\nPort {cable.port}\nUser {getpass.getuser()}\nIdentityAgent none\n"
            f"IdentityFile {folder}/user\nIdentitiesOnly yes\nUserKnownHostsFile {folder}/known\n"
            "GlobalKnownHostsFile /dev/null\n"
        )
        self.target()

    def target(self, python=OLD_PYTHON or sys.executable, extends="cpu", **ssh):
        ssh = {"host": "board", "config": str(self.folder / "ssh_config"), "cache": str(self.cache), **ssh}
        self.project.write("profiles/targets/board.yaml", {"extends": extends, "python": str(python), "ssh": ssh})

    def processes(self):
        """All that runs on the far side, by a variable that only this sshd sets."""
        found = [process for process in psutil.process_iter(["environ"]) if process.info["environ"]]
        return [process for process in found if process.info["environ"].get("BOARD") == str(self.folder)]

    def shipped(self):
        return {
            path: path.stat().st_mtime_ns for path in self.cache.rglob("*") if path.suffix in (".npz", ".py", ".zip")
        }


@pytest.fixture
def board(project, tmp_path):
    folder = tmp_path / "board"
    folder.mkdir()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nPidFile none\n"
        "StrictModes no\nAuthenticationMethods publickey\nPermitUserRC no\n"
        f"SetEnv BOARD={folder} HOME={folder} SPARSEBENCH_LOCK={folder}/lock\n"
    )
    (folder / ".bashrc").write_text("printf 'Welcome to the board'\n")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    log = folder / "log"
    log.touch()
    server, cable = subprocess.Popen([SSHD, "-D", "-f", folder / "sshd_config", "-E", log]), Cable(port)
    try:
        eventually(lambda: "Server listening" in log.read_text() or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        yield Board(folder, project, cable)
    finally:
        cable.close()
        server.terminate()
        server.wait()


@pytest.mark.slow
@needs_old_python
def test_a_whole_run_is_measured_over_there_and_stored_here(project, board):
    project.run("--target", "board", engines=["reference", project.faulty("row"), "spconv"])

    cases = project.cases()
    assert [case.status for case in cases.values()] == ["ok", "mismatch", "unavailable"]
    assert cases["reference"].stack.python.startswith("3.8.") and cases["reference"].stack.torch.startswith("1.12.")
    assert "No module named 'spconv'" in cases["spconv"].reason
    assert "board" in (project.path / "reports/index.html").read_text()
    shipped = board.shipped()
    assert {path.relative_to(board.cache).parts[0] for path in shipped} == {"code", "frames", "references"}

    project.run("--target", "board", "--again")
    assert len(project.records()) == 2 and board.shipped() == shipped
    assert not (Path.home() / "planted").exists() and not (project.path / "planted").exists()
    eventually(lambda: not board.processes())


@pytest.mark.slow
def test_a_file_that_was_damaged_over_there_is_sent_again(project, board):
    project.measure(target="board")
    whole = {path: path.read_bytes() for path in board.shipped()}
    kinds = ("frames/*/*.npz", "references/*/*.npz", "code/*/sparsebench/worker/layers.py", "code/*/station.zip")
    for path in (next(board.cache.glob(kind)) for kind in kinds):
        path.write_bytes(whole[path][:-400] + bytes(400))  # of the same size
    project.measure(target="board", again=True)
    assert [record.cases[0].status for record in project.records()] == ["ok", "ok"]
    assert {path: path.read_bytes() for path in board.shipped()} == whole


@pytest.mark.slow
@needs_old_python
@pytest.mark.parametrize("cut", [Cable.hang_up, Cable.silence])
def test_a_cut_connection_loses_no_finished_record_and_leaves_no_worker(project, board, cut):
    stuck, mended = board.folder / "stuck", board.folder / "mended"
    project.write(
        "adapters/sticking.py",
        "import ctypes, pathlib\nfrom .reference import Reference\n\n"
        "class Sticking(Reference):\n"
        "    def tensor(self, *arguments):\n"
        f"        if list(pathlib.Path({str(project.path)!r}).glob('results/*/*/*.json')):\n"
        f"            if not pathlib.Path({str(mended)!r}).exists():\n"
        f"                pathlib.Path({str(stuck)!r}).touch()\n"
        "                ctypes.PyDLL(None).sleep(300)\n"
        "        return super().tensor(*arguments)\n",
    )
    project.write("envs/sticking.yaml", {"adapter": "sticking"})
    project.write("workloads/other.yaml", {"extends": "tiny"})
    board.target(timeout_s=8)
    command = ["run", "brief", "--target", "board", "--engine", "sticking", "--workload", "tiny,other"]

    running = project.start(*command)
    eventually(lambda: stuck.exists() or running.poll() is not None, 300)
    assert any("sparsebench.worker" in " ".join(process.cmdline()) for process in board.processes())
    cut(board.cable)
    said = running.communicate()[1]
    assert running.returncode == 2 and "error: lost the connection to board" in said and "Traceback" not in said
    eventually(lambda: not board.processes())
    (finished,) = project.records()

    mended.touch()
    project.cli(*command)
    first, second = project.records()
    assert first == finished and {first.workload.name, second.workload.name} == {"tiny", "other"}
    assert first.cases[0].status == second.cases[0].status == "ok"


@pytest.mark.slow
def test_infer_doctor_and_compare_work_over_there_too(project, board):
    odd = board.folder / "py thon; touch planted"
    odd.write_text(f'#!/bin/sh\nexec {OLD_PYTHON or sys.executable} "$@"\n')
    odd.chmod(0o755)
    board.target(python=odd)
    np.save(project.path / "scan.npy", np.random.default_rng(0).uniform(-0.5, 0.5, (500, 3)))
    for target in ("board", "cpu"):
        files = ["--input", "scan.npy", "--output", f"{target}.npz"]
        project.cli("infer", "tiny", "--engine", "reference", "--target", target, *files)
    there, here = (np.load(project.path / f"{target}.npz")["out.feats"] for target in ("board", "cpu"))
    np.testing.assert_allclose(there, here, atol=1e-5)
    assert [path.name for path in (board.cache / "scratch").iterdir()] == [".locks"]  # eviction's, and no frame

    assert "reference: ok" in project.cli("doctor", "--target", "board", "--engine", "reference").stdout
    project.cli("compare", "reference", project.faulty("row"), "--suite", "brief", "--target", "board", code=1)
    assert project.records()[-1].target == "board"


def test_a_host_with_an_unknown_or_changed_key_gets_nothing(project, board):
    for known in ("", f"[127.0.0.1]:{board.cable.port} {(board.folder / 'user.pub').read_text()}"):
        (board.folder / "known").write_text(known)
        said = project.run("--target", "board", code=2).stderr
        assert "cannot reach board" in said and "Host key verification failed" in said
        assert (board.folder / "known").read_text() == known and not board.cache.exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"python": "/absent/python"}, "board needs Python 3.8 or newer with numpy"),
        ({"host": "-oProxyCommand=true"}, "ssh.host"),
        ({"extends": "orin"}, "target board "),
    ],
)
def test_a_board_that_will_not_do_is_refused_before_any_work(project, board, changes, message):
    board.target(**changes)
    said = project.run("--target", "board", code=2).stderr
    assert message in said and said.count("\n") == 1
    assert not (board.cache / "frames").exists()


@pytest.mark.slow
@needs_old_python
def test_a_map_is_segmented_over_there_and_checked_here(project, board):
    flags = ["map", "tiny-unet", "--points", 3000, "--tile", 32, "--output", "labels.npy"]
    there = project.json(*flags, "--target", "board")

    assert there["cases"][0]["stack"]["python"].startswith("3.8.")
    assert there["cases"][0]["parity"]["passes"] == there["map"]["tiles"] > 1
    assert not list(board.cache.rglob("*.npz"))
