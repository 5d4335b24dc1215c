"""A pack: a plan with all that it needs, for a machine that has only Python, torch, numpy and the engines."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

from sparsebench.cache.locations import cached_name
from sparsebench.cache.staging import stage_station
from sparsebench.common import channel
from sparsebench.common.errors import InputError
from sparsebench.common.files import whole_file
from sparsebench.common.identity import now_after
from sparsebench.common.specs import OWN_PYTHON, PackedJob
from sparsebench.config.request import Request
from sparsebench.config.target import load_target
from sparsebench.run.frame_job import FrameJob
from sparsebench.run.plan import Plan, make_plan
from sparsebench.station import machine
from sparsebench.station.offline import CONTENTS
from sparsebench.targets.connection import files_of, station_spec

MAIN = '''"""Run this folder with the interpreter that has the engines: python3 FOLDER"""

import argparse
import sys
from pathlib import Path

root = Path(__file__).resolve().parent
sys.path[0] = str(root / {code!r})
from sparsebench.station.offline import main

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--again", action="store_true", help="measure again, and add a record to the stored ones")
main(root, parser.parse_args().again)
'''


def make_pack(request: Request, folder: Path) -> None:
    """Its engines run in the interpreter that runs the pack, wherever the target says that they are."""
    check_folder(folder)
    plan = make_plan(request, load_target(request.target).model_copy(update={"python": OWN_PYTHON, "ssh": None}))
    with machine.locked(exclusive=False):
        write_pack(plan, folder)


def check_folder(folder: Path) -> None:
    """An earlier pack may be written over, since its results stay."""
    if folder.exists() and not (folder / CONTENTS).exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} holds something other than a pack; choose another --output")


def write_pack(plan: Plan, folder: Path) -> None:
    def ship(path: Path) -> str:
        for file in files_of(path):
            (folder / cached_name(file)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / cached_name(file))
        return cached_name(path)

    jobs = [job for job in plan.jobs if isinstance(job, FrameJob)]
    if not jobs:
        raise InputError("a pack times single frames; a suite with a map needs `sparsebench run`")
    for engine in plan.engines:
        if engine.python is None:
            raise InputError(f"{engine.name} cannot be packed. {engine.instructions}")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CONTENTS).touch()  # so that an interrupted pack is known for one
    packed = [
        PackedJob(job.spec([None] * len(job.engines), "", ship), job.request(), job.key(), str(job.folder()))
        for job in jobs
    ]
    packed_at = now_after(record.created for job in jobs for record in job.records())
    with whole_file(folder / CONTENTS) as file:
        file.write(channel.encode([replace(station_spec(jobs[0].target), root=""), packed_at, packed]))
    (folder / "__main__.py").write_text(MAIN.format(code=ship(stage_station())))
