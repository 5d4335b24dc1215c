"""--precision int8 and --calibrate, through the commands."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from sparsebench.common.errors import InputError
from sparsebench.config.request import Request
from sparsebench.run.plan import make_plan


@pytest.fixture
def scans(here):
    """Six in drive/, and two in other/."""
    for number, name in enumerate([f"drive/{i}.bin" for i in range(6)] + ["other/a.bin", "other/b.bin"]):
        table = np.random.default_rng(number).uniform([3, -4, -1.7, 0], [11, 4, -1.2, 1], (1500, 4))
        here.write(name, table.astype(np.float32).tobytes())
    return here


def job(precision="int8", workload="tiny-unet", **flags):
    return make_plan(Request(suite="brief", workload=workload, precision=precision, **flags)).jobs[0]


def names(source):
    return [sample.name for sample in source.samples]


def test_simulated_frames_are_calibrated_on_other_seeds(here):
    planned = job(frames=1000, batch=4)
    assert len(planned.calibration.samples) == 4 and not set(names(planned.calibration)) & set(names(planned.source))


def test_scans_are_calibrated_on_those_that_the_run_leaves_over(scans):
    shutil.copy("drive/0.bin", "drive/2.bin")
    planned = job(scan="drive")
    assert (names(planned.source), names(planned.calibration)) == (["0.bin", "5.bin"], ["1.bin", "3.bin", "4.bin"])
    assert all(sample.seed is not None for sample in job(scan="drive", frames=6).calibration.samples)


def test_calibrating_on_a_timed_scan_is_refused_under_any_name(scans):
    with pytest.raises(InputError, match=r"--calibrate holds 0\.bin, which is also timed"):
        job(scan="drive/0.bin", calibrate="drive")
    shutil.copy("drive/5.bin", "other/c.bin")
    with pytest.raises(InputError, match=r"other/c\.bin is a copy of .*drive/5\.bin"):
        job(scan="drive", calibrate="other")
    with pytest.raises(InputError, match="add --precision int8"):
        job("fp32", calibrate="other")


def test_the_calibration_is_part_of_an_int8_results_identity_wherever_its_files_lie(scans):
    shutil.copytree("other", "moved")
    scans.write("wider.yaml", {"extends": "tiny-unet", "name": "tiny-unet", "int8": {"keep_wide": "middle"}})
    given = job(scan="drive", calibrate="other").key()
    assert given == job(scan="drive", calibrate="moved").key()
    assert given not in (job(scan="drive").key(), job(workload="wider.yaml", scan="drive", calibrate="other").key())
    assert job("fp32").key() == job("fp32", "wider.yaml").key()


def test_what_int8_cannot_do_is_refused_before_anything_runs(project):
    assert (
        "cannot be labelled in int8"
        in project.cli("map", "tiny-unet", "--points=9000", "--precision=int8", code=2).stderr
    )
    refused = project.cli("infer", "tiny", "--input=a.bin", "--expect=b.npz", "--precision=int8", code=2)
    assert "use that in fp32" in refused.stderr


@pytest.mark.slow
def test_a_run_times_a_correct_engine_tells_what_int8_costs_and_traces_a_fault(scans):
    scans.write("envs/wrong.yaml", {"adapter": "faulty_int8", "settings": {"fault": "dropped tap", "layer": "middle"}})
    engines = ["reference", "wrong", "emulated"]
    scans.write("envs/emulated.yaml", {"adapter": "emulated"})
    done = scans.measure(engines, report=True, workload="tiny-unet", precision="int8", scan="drive", calibrate="other")
    right, wrong, without = scans.cases().values()
    assert (right.status, right.parity.rel_l2, right.int8.repeatable) == ("ok", 0, True)
    assert 1e-3 < right.int8.rel_l2 < 0.1 and 0.9 < right.task["label_agreement"] <= 1
    assert (wrong.status, wrong.diagnosis.layer, without.status) == ("mismatch", "middle", "unsupported")
    facts = scans.records()[-1].workload.int8
    assert (facts.calibration, facts.wide) == ("a.bin, b.bin", {"stem": "first", "final": "last"})
    assert "stem (first), final (last)" in Path(done.stdout.split("Report: ")[-1].strip()).read_text()
    assert [row["int8_rel_l2"] for row in scans.rows()] == [str(right.int8.rel_l2), "", ""]


@pytest.mark.slow
def test_infer_calibrates_on_its_input_unless_it_is_given_scans(scans):
    command = "infer", "tiny-unet", "--input=drive/0.bin", "--precision=int8"
    alone = scans.cli(*command, "--check", "--output=alone.npz")
    assert "calibrated on this input itself" in alone.stderr and "what int8 costs" in alone.stdout
    assert "itself" not in scans.cli(*command, "--calibrate=other", "--output=other.npz").stderr
    ours, theirs = (np.load(name)["logits.feats"] for name in ("alone.npz", "other.npz"))
    assert 0 < np.linalg.norm(ours - theirs) < 0.1 * np.linalg.norm(ours)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["reference", "native"])
def test_an_engine_conforms_in_int8(project, engine):
    printed = project.cli("doctor", "--engine", engine, "--precision", "int8").stdout
    assert re.search(rf"{engine}: ok: (\d+) exact of \1 cases", printed)
