"""Where the tests' files are."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PLUGINS = ROOT / "tests" / "plugins"
GOLDEN = ROOT / "tests" / "golden"
RECORDS = ROOT / "tests" / "records"
SCANS = ROOT.parent / "shared" / "scans"

needs_scans = pytest.mark.skipif(not SCANS.is_dir(), reason="the real scans are not beside the checkout")
