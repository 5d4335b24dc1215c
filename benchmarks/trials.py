"""What the long benchmarks share: a working directory, and trials that are kept as they finish."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

HERE = Path(__file__).resolve().parent


class Trials:
    """Run a benchmark again with the same directory, and it goes on where it stopped."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        shutil.copytree(HERE / "project", self.directory, dirs_exist_ok=True)
        (self.directory / "trials").mkdir(exist_ok=True)

    def write(self, name: str, content: dict[str, Any]) -> None:
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self.directory / name).write_text(yaml.safe_dump(content))

    def once(self, name: str, trial: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        path = self.directory / "trials" / f"{name}.json"
        if not path.exists():
            start = time.monotonic()
            found = trial() | {"seconds": time.monotonic() - start}
            path.with_suffix(".partial").write_text(json.dumps(found))
            path.with_suffix(".partial").rename(path)
            print(f"{name}: {found['seconds']:.0f} s", file=sys.stderr, flush=True)
        return json.loads(path.read_text())

    def sparsebench(self, *arguments: object) -> str:
        command = [sys.executable, "-m", "sparsebench", *map(str, arguments)]
        done = subprocess.run(command, cwd=self.directory, capture_output=True, text=True, check=False)
        if done.returncode == 2 or not done.stdout:
            raise SystemExit(done.stderr)
        return done.stdout

    def compare(self, *arguments: object) -> dict[str, Any]:
        """The verdict on one workload, and both sides' cases as they were stored."""
        verdict = json.loads(self.sparsebench("compare", *arguments, "--json"))["comparisons"][0]
        newest = max((self.directory / "results").rglob("*.json"), key=lambda path: path.stat().st_mtime_ns)
        return verdict | {"cases": json.loads(newest.read_bytes())["cases"]}
