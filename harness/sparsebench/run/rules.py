"""The commands of the Snakefile's rules: `python -m sparsebench.run.rules RULE RUN ARGUMENT...`."""

from __future__ import annotations

import ctypes
import json
import signal
import sys
from pathlib import Path

from sparsebench.common import terminal
from sparsebench.common.errors import InputError
from sparsebench.config.request import Request
from sparsebench.run import steps
from sparsebench.run.plan import Plan, make_plan
from sparsebench.run.workflow import ERROR, WORK
from sparsebench.targets.connection import connect

PR_SET_PDEATHSIG = 1


class Rules:
    """Their receipts are in the folder of one invocation."""

    def __init__(self, run: str) -> None:
        self.run, self.folder = run, WORK / run

    def _plan(self) -> Plan:
        return Plan.from_json((self.folder / "plan.json").read_text())

    def _receipt(self, rule: str, number: int | str) -> Path:
        return self.folder / rule / str(number)

    def plan(self, request: str) -> None:
        (self.folder / "plan.json").write_text(make_plan(Request(**json.loads(request))).to_json())

    def download(self) -> None:
        steps.download_engines(self._plan())

    def environment(self, number: str) -> None:
        plan = self._plan()
        job = plan.jobs[0]
        connect(job.target).station.describe()  # a cluster's node may not be the target
        unavailable = steps.prepare_engine(job, plan.engines[int(number)])
        self._receipt("environment", number).write_text(json.dumps(unavailable))

    def frames(self, number: str) -> None:
        steps.prepare_inputs(self._plan().jobs[int(number)])

    def reference(self, number: str, threads: str) -> None:
        job = self._plan().jobs[int(number)]
        steps.prepare_inputs(job)
        steps.prepare_references(job, int(threads))

    def measure(self, number: str) -> None:
        """The receipt names the record, whose identity a cluster's login node cannot work out."""
        plan = self._plan()
        job = plan.jobs[int(number)]
        unavailable = {
            engine.name: json.loads(self._receipt("environment", i).read_text())
            for i, engine in enumerate(plan.engines)
        }
        self._receipt("measure", number).write_text(steps.measure(job, unavailable, self.run, plan.again).id)

    def report(self) -> None:
        from sparsebench.report.console.summary import conclude

        jobs, records = self._plan().jobs, []
        receipts = [self._receipt("measure", number) for number in range(len(jobs))]
        stored = [] if all(map(Path.exists, receipts)) else steps.stored_records([*jobs])
        for number, (job, receipt) in enumerate(zip(jobs, receipts, strict=True)):
            if receipt.exists():
                records += [record for record in job.records() if record.id == receipt.read_text()]
            elif record := stored[number]:
                records.append(record)
        conclude(records)


def main(rule: str, run: str, *arguments: str) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # a killed run leaves nothing running
    with terminal.program():
        try:
            getattr(Rules(run), rule)(*arguments)
        except (InputError, OSError) as error:
            (WORK / run / ERROR).write_text(json.dumps(str(error)))  # on a cluster our own words go to a job's log
            raise


if __name__ == "__main__":
    main(*sys.argv[1:])
