"""Scripts that look into native's GPU path without a GPU. Each runs in an interpreter that has Triton."""

import sys
import types
from pathlib import Path

from sparsebench.common.specs import PLUGIN_PACKAGE

TESTS = Path(__file__).parents[1]

plugins = sys.modules.setdefault(PLUGIN_PACKAGE, types.ModuleType(PLUGIN_PACKAGE))
plugins.__path__ = [str(TESTS.parent), str(TESTS / "plugins")]
