"""`infer` on users' arrays, and against their own framework's outputs."""

import numpy as np
import pytest

from sparsebench.common.errors import InputError
from sparsebench.config.workload import load_workload
from sparsebench.run.infer import frame_from_arrays

COORDS = np.array([[0, 1, 2, 3], [0, 4, 5, 6]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"coords": COORDS[[0, 0]]}, "1 rows of coords repeat"),
        ({"coords": COORDS - 2}, "batch indices not negative"),
        ({"coords": COORDS * [1, -1, 1, 1]}, "beyond the grid"),
        ({"shape": [4, 9, 9]}, r"span \[1, 2, 3\] to \[4, 5, 6\], beyond the grid \[4, 9, 9\]"),
        ({"coords": COORDS[:, 1:]}, "takes the columns batch, z, y, x"),
        ({"coords": COORDS + 0.5}, "whole numbers"),
        ({"feats": np.full((2, 5), np.nan)}, "finite"),
        ({"feats": np.ones((3, 5))}, "a row for each of the 2 sites"),
        ({"coords": COORDS[:0], "feats": np.ones((0, 5))}, "it has 0 sites"),
        ({"feats": np.array([{}, {}])}, "not an .npz of plain arrays"),
    ],
)
def test_arrays_that_an_engine_would_get_silently_wrong_are_refused(tmp_path, changes, message):
    np.savez(tmp_path / "in.npz", **{"coords": COORDS, "feats": np.ones((2, 5)), **changes})
    with pytest.raises(InputError, match=message):
        frame_from_arrays(tmp_path / "in.npz", load_workload("voxelnext"))


def test_a_users_own_outputs_check_the_network_and_the_preprocessing(project):
    xyz = np.random.default_rng(0).uniform(-0.3, 0.3, (500, 3))
    np.save(project.path / "scan.npy", xyz)
    project.cli("infer", "tiny", "--input", "scan.npy", "--output", "ours.npz", "--engine", "spconv")
    outputs = {name: array[::-1] for name, array in np.load(project.path / "ours.npz").items()}
    sites = np.insert(np.unique(np.floor((xyz + 1) / 0.04), axis=0), 0, 0, axis=1).astype(np.int32)

    def check(theirs, code):
        np.savez(project.path / "theirs.npz", **theirs)
        return project.cli("infer", "tiny", "--input", "scan.npy", "--expect", "theirs.npz", code=code).stdout

    assert check({**outputs, "input.coords": sites}, code=0).count(" ok ") == 2
    printed = check({**outputs, "out.feats": outputs["out.feats"] * 1.01, "input.coords": sites[1:]}, code=1)
    assert printed.count(" mismatch ") == 2
    assert "First difference, in sites: input" in printed


def test_the_output_never_replaces_the_input(project):
    np.savez(project.path / "in.npz", coords=COORDS, feats=np.ones((2, 4)))
    assert "would overwrite" in project.cli("infer", "tiny", "--input", "in.npz", "--output", "./in.npz", code=2).stderr


def test_a_grid_that_overflows_spconvs_indices_is_refused(project):
    np.savez(project.path / "in.npz", coords=COORDS, feats=np.ones((2, 4)), shape=[2048] * 3)
    done = project.cli("infer", "tiny", "--input", "in.npz", "--output", "out.npz", "--engine", "spconv", code=1)
    assert "unsupported: 1 x a grid of 2048 x 2048 x 2048 cells overflows spconv's 32-bit indices" in done.stderr


def test_outputs_that_change_from_pass_to_pass_are_not_saved(project):
    np.savez(project.path / "in.npz", coords=COORDS, feats=np.ones((2, 4)))
    flags = "--input", "in.npz", "--output", "out.npz", "--threads", 2
    assert (
        "two passes on 2 threads differ"
        in project.cli("infer", "tiny", *flags, "--engine", project.faulty("race", amount=10), code=1).stderr
    )
    assert not (project.path / "out.npz").exists()


def test_check_compares_a_pass_with_the_oracle_and_saves_no_wrong_outputs(project):
    np.save(project.path / "scan.npy", np.random.default_rng(0).uniform(-0.9, 0.9, (900, 3)))
    flags = ["infer", "tiny", "--input", "scan.npy", "--check", "--output", "out.npz", "--engine"]
    assert "First difference, in values: out" in project.cli(*flags, project.faulty("mirrored"), code=1).stdout
    assert not (project.path / "out.npz").exists()
    assert "Against the float64 oracle" in project.cli(*flags, "spconv").stdout
    assert (project.path / "out.npz").exists()
