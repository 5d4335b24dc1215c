"""A wrong or broken engine becomes the right result, and costs nobody else theirs."""

import os
import signal
import time
from dataclasses import replace

import psutil
import pytest

from sparsebench.targets.workers import open_worker, oracle_setup
from support.processes import as_in_a_terminal, gone, pids_in
from support.project import Project

WRONG = {
    "mirrored": ("grow", "values"),
    "transposed": ("mix", "values"),
    "floor": ("grow", "sites"),
    "row": ("up", "values"),
    "nan": ("down", "non-finite"),
}
BROKEN = {
    "segfault": ("crashed", "SIGSEGV"),
    "killed": ("crashed", "SIGKILL"),
    "raise": ("crashed", "RuntimeError: =<b>planted</b>"),
    "out_of_memory": ("out_of_memory", "MemoryError"),
    "absent": ("unavailable", "there is no interpreter at"),
}


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    """One run of many faulty engines."""
    project = Project(tmp_path_factory.mktemp("faults"))
    engines = [project.faulty(fault, layer) for fault, (layer, _) in WRONG.items()]
    engines += [project.faulty(fault, pid_file=str(project.path / fault)) for fault in list(BROKEN)[:-1]]
    project.write("envs/absent.yaml", {"extends": "reference", "python": "/no/such/python"})
    project.printed = project.measure([*engines, "absent", project.faulty("flood")], report=True).stdout
    return project


@pytest.mark.parametrize("fault", WRONG)
def test_a_planted_fault_is_traced_to_its_layer(field, fault):
    case = field.cases()[fault]
    assert (case.status, case.diagnosis.layer, case.diagnosis.fault) == ("mismatch", *WRONG[fault])
    assert not case.diagnosis.unstable
    assert f"{fault} on tiny: mismatch: layer {WRONG[fault][0]} is the first to diverge" in field.printed


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_engine_gets_its_status_and_reason(field, fault):
    case = field.cases()[fault]
    assert case.status == BROKEN[fault][0]
    assert BROKEN[fault][1] in case.reason


def test_only_the_engine_that_was_right_has_a_speed(field):
    timed = {row["engine"] for row in field.rows() if any(row[key] for key in ("latency_ms", "rank", "speedup"))}
    assert timed == {"flood"}
    assert (field.path / "reports" / "index.html").exists()


def test_a_dead_workers_children_die_too(field):
    assert gone(pids_in(field.path / "segfault") + pids_in(field.path / "raise"))


@pytest.mark.slow
def test_an_engine_that_fails_the_same_way_again_adds_no_record_and_a_mended_one_does(project):
    marker = project.write("broken", "")
    project.write(
        "adapters/mendable.py",
        f"import os\nfrom .reference import Reference\nif os.path.exists({str(marker)!r}):\n"
        "    raise ImportError('libmissing.so')\nclass Mendable(Reference): ...\n",
    )
    project.write("envs/mendable.yaml", {"adapter": "mendable"})
    project.run(engines=["mendable"])
    assert "mendable is still unavailable" in project.run(engines=["mendable"]).stderr
    marker.unlink()
    project.run(engines=["mendable"])
    assert [record.cases[0].status for record in project.records()] == ["unavailable", "ok"]


@pytest.mark.slow
def test_a_hung_engine_times_out(project):
    project.write("workloads/suites/impatient.yaml", {"extends": "brief", "schedule": {"timeout_s": 2}})
    hang = project.faulty("hang", pid_file=str(project.path / "pids"))
    project.write("envs/allowed-more.yaml", {"extends": hang, "extra_timeout_s": 8})
    project.run(suite="impatient", engines=["allowed-more"])
    assert project.cases()["allowed-more"].status == "timeout"
    assert " 10 s" in project.cases()["allowed-more"].reason
    assert gone(pids_in(project.path / "pids"))


@pytest.mark.slow
def test_a_killed_or_interrupted_run_leaves_no_process_and_the_next_one_works(project):
    pid_file = project.path / "pids"
    project.faulty("hang", pid_file=str(pid_file))
    for stop in (lambda pid: os.kill(pid, signal.SIGKILL), lambda pid: os.killpg(pid, signal.SIGINT)):
        run = project.start("run", "brief", "--engine", "hang", start_new_session=True, preexec_fn=as_in_a_terminal)
        pids = pids_in(pid_file)
        pids += [child.pid for child in psutil.Process(run.pid).children(recursive=True)]
        stop(run.pid)
        assert "Traceback" not in run.communicate()[1]
        assert run.returncode != 0
        assert gone(pids)
        pid_file.unlink()
    assert project.records() == []


@pytest.mark.slow
def test_an_idle_worker_sleeps(here):
    with open_worker(replace(oracle_setup(threads=2), precision="fp32")) as worker:
        worker.ask.dense_gflops()  # wakes its thread pool
        time.sleep(0.1)
        processes = psutil.Process().children(recursive=True)
        before = [process.cpu_times() for process in processes]
        time.sleep(1)
        assert [process.cpu_times() for process in processes] == before != []


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="a race needs two cores")
def test_spconvs_race_on_two_threads_is_a_mismatch_without_a_speed(project):
    racing = {"extends": "layer", "voxels": {"size": 0.2, "features": 16}}
    # The race needs both cores at once, which a busy machine seldom gives. The run ends at the first wrong pass.
    suite = {"extends": "brief", "workloads": [racing], "frames": 1, "schedule": {"process_s": 60}}
    project.write("workloads/suites/race.yaml", suite)
    project.measure(["spconv"], suite="race", threads=2)
    (row,) = project.rows()
    assert (row["status"], row["latency_ms"], row["rank"], row["speedup"]) == ("mismatch", "", "", "")
