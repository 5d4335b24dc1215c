"""A probe that fails costs only its own figure."""

FRAGILE = """
import ctypes, os
from .reference import Reference


class Fragile(Reference):
    def watch_maps(self, clock):
        return clock.wrapping(self, "renamed_since")

    def tensor(self, *arguments):
        if os.environ.get("MALLOC_TRIM_THRESHOLD_") == "0":
            assert "MALLOC_TOP_PAD_" not in os.environ
            ctypes.string_at(0)
        return super().tensor(*arguments)
"""


def test_an_engine_whose_probes_fail_keeps_its_timings_and_its_other_figures(project):
    project.write("adapters/fragile.py", FRAGILE)
    project.write("envs/fragile.yaml", {"adapter": "fragile"})
    printed = project.measure(["fragile"], report=True).stdout

    case, (row,) = project.cases()["fragile"], project.rows()
    assert (case.status, len(case.processes)) == ("ok", 2)
    assert float(row["latency_ms"]) > 0 and row["kernel_map_ms"] == row["peak_memory_mb"] == ""
    assert case.processes[0].layer_ms and case.dense_gflops
    assert list(case.failed_probes) == ["memory", "kernel maps"] and "SIGSEGV" in case.failed_probes["memory"]
    assert "renamed_since" in case.failed_probes["kernel maps"] and "renamed_since" in printed
