"""Watching the processes that a command starts."""

import signal
import time

import psutil


def gone(pids):
    def running(pid):
        return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 20
    while any(map(running, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(running, pids))


def as_in_a_terminal():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits "ignore"


def pids_in(path):
    deadline = time.monotonic() + 300
    while not (path.exists() and path.read_text()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return [int(pid) for pid in path.read_text().split()]
