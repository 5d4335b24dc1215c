"""Bad input, a closed pipe or a signal ends a command without a traceback and without Snakemake's log."""

import io
import os
import signal
import zipfile

import numpy as np
import pytest

from support.processes import as_in_a_terminal, gone, pids_in


def test_a_users_scan_with_a_latin_1_name_runs_into_a_closed_pipe_and_leaves_nothing_of_itself_in_the_record(project):
    name = os.fsdecode(b"stra\xdfe \xe9.npy")
    np.save(
        project.path / name, np.random.default_rng(0).uniform(-0.9, 0.9, (900, 3)) + np.array([513_007, 8_249_000, 0])
    )
    project.write("workloads/größe→.yaml", {"extends": "tiny-unet"})
    flags = ["--scan", name, "--workload", "größe→"]
    run = project.start("run", "brief", *flags, env={"PYTHONIOENCODING": "latin1"}, encoding="latin1")
    run.stdout.close()
    said = run.stderr.read()
    assert run.wait() == 0 and said.count("\n") <= 2, said

    (record,), (path,) = project.records(), (project.path / "results").rglob("*.json")
    assert record.cases[0].status == "ok" and record.input.frames[0].samples == ["stra?e ?.npy"]
    assert record.input.top_down == [] and b"513007" not in path.read_bytes()
    printed = project.run(*flags, env={"PYTHONIOENCODING": "latin1"}, encoding="latin1").stdout
    assert "größe\\u2192" in printed


@pytest.mark.slow
def test_keep_sites_puts_the_picture_back(project):
    np.save(project.path / "scan.npy", np.random.default_rng(0).uniform(-0.9, 0.9, (900, 3)))
    project.run("--scan", "scan.npy", "--keep-sites")
    (record,) = project.records()
    assert len(record.input.top_down) > 800 and record.command.endswith("--keep-sites")


@pytest.mark.parametrize(
    ("command", "number"),
    [
        (["run", "brief", "--engine"], signal.SIGTERM),
        pytest.param(["run", "brief", "--engine"], signal.SIGHUP, marks=pytest.mark.slow),
        pytest.param(["run", "brief", "--engine"], signal.SIGINT, marks=pytest.mark.slow),
        pytest.param(["compare", "--suite=brief", "reference"], signal.SIGTERM, marks=pytest.mark.slow),
    ],
)
def test_a_signal_ends_a_command_quietly_with_all_that_it_started(project, command, number):
    engine = project.faulty("hang", pid_file=str(project.path / "pids"))
    run = project.start(*command, engine, preexec_fn=as_in_a_terminal)
    pids = pids_in(project.path / "pids")
    run.send_signal(number)
    said = run.communicate(timeout=60)[1]
    assert run.returncode == 128 + number
    assert said.splitlines()[-1].startswith("tiny: measuring"), said
    assert gone(pids) and project.records() == []


def test_an_npz_that_claims_ten_billion_rows_is_refused(project):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<i4", "fortran_order": False, "shape": (10**10, 4)})
    with zipfile.ZipFile(project.path / "huge.npz", "w") as archive:
        archive.writestr("coords.npy", header.getvalue() + bytes(64))
    said = project.cli("infer", "tiny", "--input", "huge.npz", "--output", "out.npz", code=2).stderr
    assert said.startswith("error: huge.npz: this is damaged")
