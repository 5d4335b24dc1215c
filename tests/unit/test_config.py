"""Files as people write them work, or get a message that names the key."""

import time

import pytest

from sparsebench.cache.locations import yaml_files
from sparsebench.common.errors import InputError
from sparsebench.config.engine import load_engine
from sparsebench.config.request import Request
from sparsebench.config.target import load_target
from sparsebench.config.workload import load_workload
from sparsebench.config.yaml_files import read_yaml
from sparsebench.run.plan import make_plan


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_windows_file_with_a_version_typed_as_a_number_works(here, encoding):
    text = "# für Tests\r\nextends: spconv\r\nversion: 2.10\r\ntorch: 2.10\r\n"
    here.write("envs/mön engine.yaml", text.encode(encoding))
    build = load_engine("mön engine", load_target("cpu")).build
    assert (build.requirements, build.torch) == (["spconv==2.10"], "2.10")


def test_a_users_workload_overrides_only_what_it_names(here):
    here.write(
        "workloads/coarse.yml", "extends: voxelnext\nvoxels: {size: [1e-1, .1, 0.2]}\nnetwork: {out_channels: 64}"
    )
    coarse = load_workload("coarse")
    assert (coarse.voxels.shape, coarse.voxels.max_voxels) == ([41, 1080, 1080], 160_000)
    assert (coarse.name, coarse.network) == ("coarse", {"out_channels": 64})


def test_a_file_named_like_one_of_ours_extends_it(here):
    here.write("envs/spconv.yaml", "python: /opt/jetpack/bin/python3")
    engine = load_engine("spconv", load_target("cpu"))
    assert (engine.adapter, engine.python, engine.build) == ("spconv", "/opt/jetpack/bin/python3", None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: tiny\nvoxel: {size: 1}", "unknown key voxel; did you mean voxels"),
        ("extends: tiny\nvoxels: {sise: 1}", "unknown key voxels.sise; did you mean size"),
        ("extends: tiny\nvoxels: {size: 0}", "voxels: size must be three positive lengths"),
        ("extends: tiny\nvoxels:\n  size: 0,05", r"voxels.size.0: .*\(got '0,05'\)"),
        ("extends: tiny\nvoxels: {range: [1, 1, 1, 0, 0, 0]}", "range must be x, y, z minima"),
        ("extends: tiny\nvoxels: {size: 0.0000001}", "past the limit"),
        ("extends: tiny\ninput: {simulate: moon}", "input.simulate: 'moon' is not one of street64"),
        ("extends: tiny\ntitle: a\ntitle: b", "line 3: the key title is given twice"),
        ("extends: tiny\nvoxels:\n\tsize: 1", "line 3"),
        ("extends: tinny", "unknown workload 'tinny'. Did you mean tiny"),
        ("extends: mine", "extending itself"),
        ("extends: tiny\nbackbone: absent:Net", "there is no workloads/absent.py"),
        ("extends:\N{NO-BREAK SPACE}tiny\ntitle: a", "line 2.*no-break spaces"),
        ("", "found nothing"),
        ("title: caf\xe9".encode("latin-1"), "save it as UTF-8"),
    ],
)
def test_a_faulty_workload_gets_a_message_that_names_the_cause(here, text, message):
    here.write("workloads/mine.yaml", text)
    with pytest.raises(InputError, match=message):
        make_plan(Request(workload=["mine"]))


def nested(first, repeated, levels):
    """Each value is made of aliases of the one before it."""
    lines = [f"v{i + 1}: &v{i + 1} {repeated.replace('*', f'*v{i}')}" for i in range(levels)]
    return "\n".join([f"v0: &v0 {first}", *lines])


HOSTILE = {
    "aliases": (nested("[1, 1]", "[*, *, *, *, *, *, *, *, *]", 9), "line 6: .*at most 50,000 values"),
    "merges": (nested("{a: 1}", "{<<: [*, *, *, *, *, *, *, *, *]}", 9), "at most 50,000 values"),
    "aliased text": (nested("x" * 100_000, "[*, *, *, *]", 3), "1,000,000 characters"),
    "many values": ("a: [" + "1," * 400_000 + "]", "at most 50,000 values"),
    "large": ("# " + "x" * 1_000_000, "at most 1,000,000 bytes"),
    "recursion": ("network: &a {widths: *a}", r"line 1: \*a must come after"),
    "merged into itself": ("network: &a {<<: *a}", r"\*a must come after"),
    "deep": ("a: " + "[" * 400_000 + "]" * 400_000, "at most 32 deep"),
    "deep blocks": ("a:\n" + "- " * 2000 + "1", "at most 32 deep"),
    "deep aliases": (nested("[1]", "[*]", 40), "line 32: .*at most 32 deep"),
    "date": ("title: 2026-13-45", "line 1: 2026-13-45 is not a valid date.*quotes"),
    "time": ("title: 2026-01-01 10:00:00 +99", "not a valid date"),
    "long number": ("a: " + "9" * 5000, "at most 20 digits"),
    "long hexadecimal": ("a: 0x" + "f" * 5000, "at most 20 digits"),
    "no digits": ("a: 0x_", "not a valid number"),
    "infinite": ("network: {a: .inf}", "not a finite number"),
    "empty number": ('a: !!float ""', "not a valid number"),
    "tagged number": ("a: !!int many", "many is not a valid number"),
    "tagged boolean": ("a: !!bool maybe", "the tag !!bool"),
    "bytes": ("network: {a: !!binary /w==}", "the tag !!binary"),
    "set": ("network: {a: !!set {b}}", "the tag !!set"),
    "python": ("a: !!python/tuple [1]", "the tag !!python/tuple"),
    "list for a key": ("? [a]\n: 1", "a key must be a name"),
    "key twice": ('network: {1: a, "1": b}', "the key 1 is given twice"),
    "null character": ('extends: "a\\0.yaml"', "may not hold the character"),
    "half a character": ('title: "\\ud800"', "line 1"),
    "two documents": ("a: 1\n---\nb: 2", "expected a single document"),
    "unknown user": ("extends: ~no-such-user/a.yaml", "No such file"),
    "number for a key": ("extends: tiny\n1: 2", "unknown key 1"),
}


@pytest.mark.parametrize("flag", ["workload", "suite"])
@pytest.mark.parametrize("name", HOSTILE)
def test_yaml_past_a_limit_or_of_no_plain_kind_is_refused_within_a_second(tmp_path, name, flag):
    text, message = HOSTILE[name]
    (path := tmp_path / "mine.yaml").write_text(text.replace("tiny", "minkloc3d" if flag == "workload" else "quick"))
    start = time.process_time()
    with pytest.raises(InputError, match=message):
        make_plan(Request(**{flag: str(path)}))
    assert time.process_time() - start < 1


def test_yaml_means_what_was_typed(tmp_path):
    (path := tmp_path / "mine.yaml").write_text(
        "date: 2026-01-02\ntime: 12:30\nscan: 000123\non: {1: a, null: b}\n"
        "base: &base {a: 1, b: 2}\ndeep: {x: &more {<<: *base, a: 3}}\nlast: {<<: [*more, *base], c: !!float 1e-3}"
    )
    assert read_yaml(path) == {
        "date": "2026-01-02",
        "time": "12:30",
        "scan": "000123",
        "on": {"1": "a", "null": "b"},
        "base": {"a": 1, "b": 2},
        "deep": {"x": {"a": 3, "b": 2}},
        "last": {"a": 3, "b": 2, "c": 0.001},
    }


@pytest.mark.parametrize("suite", yaml_files("workloads/suites"))
def test_every_suite_plans(suite):
    jobs = make_plan(Request(suite=suite)).jobs
    assert len({job.label for job in jobs}) == len(jobs) >= 2


def test_a_sweep_varies_one_axis_at_a_time_and_a_flag_pins_its_axis(here):
    sweep = {"voxel_size": [0.02], "batch": [1, 3], "threads": [2], "points": [500]}
    here.write("workloads/suites/swept.yaml", {"extends": "brief", "sweep": sweep})

    def points(**flags):
        jobs = make_plan(Request(suite="swept", **flags)).jobs
        return {
            (j.workload.voxels.size[2], len(j.source.frames[0]), j.threads, j.workload.input.max_points) for j in jobs
        }

    assert points() == {
        (0.02, 1, 1, None),
        (0.04, 1, 1, None),
        (0.04, 3, 1, None),
        (0.04, 1, 2, None),
        (0.04, 1, 1, 500),
    }
    assert {batch for _, batch, _, _ in points(batch=2)} == {2}


def test_the_quick_suite_shrinks_simulated_frames_and_never_a_users_scan(here):
    here.write("scan.xyz", "1 2 0\n3 4 1\n5 6 1\n")
    (simulated,), (own,) = (make_plan(Request(workload=["voxelnext"], scan=scan)).jobs for scan in ([], ["scan.xyz"]))
    assert simulated.reduced
    assert (own.reduced, own.workload.voxels.shape) == (False, [41, 1440, 1440])
