"""`sparsebench deploy`: make a package, check it against the oracle, and only then write it."""

from __future__ import annotations

import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sparsebench.cache.locations import cache_dir
from sparsebench.cache.staging import stage_runtime
from sparsebench.common import terminal
from sparsebench.common.deployment import SELF_TEST, Deployment
from sparsebench.common.errors import EngineFailed, InputError
from sparsebench.common.files import load_arrays, with_zeros
from sparsebench.common.parity import ANY_ERROR, TOLERANCES, compare
from sparsebench.common.precisions import INT8
from sparsebench.common.records import Host
from sparsebench.common.specs import ORACLE, EngineSpec
from sparsebench.config.request import Request
from sparsebench.config.target import Target
from sparsebench.config.workload import Workload, load_workload
from sparsebench.run import package, self_tests
from sparsebench.run.deployment import describe, engine_requirements
from sparsebench.run.output_folder import check_replaceable, whole_folder
from sparsebench.run.plan import setup_for, with_flags
from sparsebench.station.child import last_words
from sparsebench.station.interpreters import command
from sparsebench.station.variables import Variables
from sparsebench.targets.builds import ensure_python
from sparsebench.targets.connection import connect
from sparsebench.targets.workers import Setup, open_worker, oracle_setup


@dataclass(frozen=True)
class Deployed:
    name: str
    deployment: Deployment
    checks: list[str]  # what was found, a line each


def deploy(workload_name: str, engine: str, request: Request, output: Path, keep_scan: bool) -> Deployed:
    """Raises EngineFailed, and writes nothing, if the model fails or is wrong."""
    setup, workload = setup_for(engine, request), with_flags(load_workload(workload_name), request)
    pins = engine_requirements(setup.engine)
    name = package.package_name(output, [*pins, *workload.requirements])
    check_replaceable(output)
    if keep_scan and not workload.input.scans:
        raise InputError("--keep-scan puts a scan of yours into the self-test: give it with --scan")
    host, here = _host(setup.target), connect(oracle_setup().target)
    deployment = describe(workload, setup, request.threads)
    clouds = [] if keep_scan else [self_tests.simulated_cloud(workload)]
    if workload.input.scans:
        clouds.append(self_tests.scanned_cloud(workload))
        intensity = deployment.points.intensity or clouds[-1].intensity_range
        deployment = replace(deployment, points=replace(deployment.points, intensity=intensity))

    with here.scratch() as scratch, connect(setup.target if host else oracle_setup().target).held(exclusive=False):
        folder = scratch / name
        folder.mkdir()
        files = [folder / SELF_TEST, scratch / "scan.npz"][: len(clouds)]
        tests = [
            self_tests.write_self_test(file, cloud, workload, deployment.network, scratch)
            for file, cloud in zip(files, clouds, strict=True)
        ]
        checks = [_check_over_ssh(workload, deployment, setup, tests[-1])] if setup.target.ssh else []
        deployment = _with_sources(deployment, sorted({path for test in tests for path in test.read}))
        runtime = stage_runtime(("adapters", ORACLE), setup.engine.plugin, workload.plugin)
        packaged = package.add_model(folder, deployment, runtime)
        if host and not setup.target.ssh:
            checks.append(_run_self_test(folder, packaged, setup, files, host.card))
        else:  # all but the engine
            stand_in = replace(packaged, engine_name=ORACLE, engine=EngineSpec(ORACLE), variables={}, threads=None)
            checks.append(_run_self_test(folder, stand_in, oracle_setup(), files, None))
        network = packaged.network
        if network.model:  # its requirements are named, not carried
            network = replace(network, model=replace(network.model, packages=[]))
        packaged = replace(packaged, network=network, checked=host is not None)
        package.add_description(folder, packaged)
        with whole_folder(output) as written:
            shutil.copytree(folder, written, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.pyc"))
            package.add_metadata(written, name, packaged, pins, workload.requirements)
    return Deployed(name, packaged, checks)


def _host(target: Target) -> Host | None:
    """None where the target's device is neither in this machine nor reached by ssh."""
    if target.ssh:
        return connect(target).station.describe()
    with suppress(InputError):
        host = connect(target).station.describe()
        return host if target.device == "cpu" or host.hardware.device else None
    return None


def _with_sources(deployment: Deployment, read: list[Path]) -> Deployment:
    """A user's model may import more in its `forward` than while it is built."""
    network, model = deployment.network, deployment.network.model
    if model is None:
        return deployment
    own = [str(path) for path in read if any(map(path.is_relative_to, model.folders))]
    for path in read:
        installed = any(part.endswith("-packages") for part in path.parts) or any(
            map(path.is_relative_to, model.packages)
        )
        if str(path) not in own and not installed:
            terminal.say(
                f"note: {deployment.workload} reads {path}, which is in none of its `sources`, so the package does "
                "not carry it and needs it in that same place"
            )
    return replace(deployment, network=replace(network, model=replace(model, files=sorted({*model.files, *own}))))


def _check_over_ssh(workload: Workload, deployment: Deployment, setup: Setup, test: self_tests.SelfTest) -> str:
    """The engine on its own device, in a worker."""
    expected = with_zeros({name: array for name, array in load_arrays(test.file).items() if not name.startswith("/")})
    tolerance = ANY_ERROR if setup.precision == INT8 else TOLERANCES[setup.precision]
    with open_worker(setup, workload.plugin) as worker:
        worker.load(deployment.network)
        parity = compare(worker.exchange(test.frame, worker.ask.infer)[1], expected, tolerance)
        if parity.fault:
            raise EngineFailed("mismatch", parity.detail)
        worker.check_layers(test.frame, setup.precision)
    return f"ok: {setup.engine.name} on {setup.target.name}: relative L2 {parity.rel_l2:.1e}"


def _run_self_test(folder: Path, deployment: Deployment, setup: Setup, tests: list[Path], card: str | None) -> str:
    """In the engine's interpreter, which has no sparsebench, and without the settings of a fair measurement."""
    package.add_description(folder, deployment)
    interpreter = setup.engine.interpreter(ensure_python(setup.engine, setup.target))
    variables: Variables = {"PYTHONSAFEPATH": None, **({"CUDA_VISIBLE_DEVICES": card} if card else {})}
    words, environment = command(
        interpreter, cache_dir(), folder.parent, variables, "-m", folder.name, *map(str, tests)
    )
    try:
        done = subprocess.run(
            words,
            cwd=folder.parent,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise EngineFailed("unavailable", f"cannot run {words[0]}: {error.strerror}") from None
    _, _, failure = done.stdout.partition("failed: ")
    if done.returncode and failure:
        raise EngineFailed("mismatch", failure.strip())
    verdicts = [line for line in done.stdout.splitlines() if line.startswith("ok: ")]
    if done.returncode or not verdicts:
        said = last_words(done.stderr.strip().splitlines()[-3:])
        raise EngineFailed("crashed", f"the self-test ended with code {done.returncode}: {said}")
    return verdicts[-1]
