"""The spconv adapter's CUDA path, on spconv-triton's real kernels under Triton's interpreter."""

import pytest

from sparsebench.worker.checks import conformance, geometry_conformance

pytestmark = pytest.mark.slow
CASES = {**conformance.CASES, **geometry_conformance.CASES}


def test_every_case_is_exact_but_the_two_without_sites(project):
    report = " ".join(project.cli("doctor", "--engine", "interpreted-triton").stdout.split())
    assert f"interpreted-triton: ok: {len(CASES) - 2} exact, 2 refused of {len(CASES)} cases" in report
    assert "dilating to no sites: refused" in report
