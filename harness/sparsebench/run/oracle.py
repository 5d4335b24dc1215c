"""What the reference's environment makes for all engines: weights as arrays, int8's scales, and float64 outputs."""

from __future__ import annotations

import json
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sparsebench.cache import entries
from sparsebench.cache.digests import digest, file_digest
from sparsebench.cache.locations import cache_dir
from sparsebench.cache.staging import WORKER_SIDE, backbone_digest, code_digest, plugin_digest
from sparsebench.common import channel, terminal
from sparsebench.common.calibration import Calibration
from sparsebench.common.errors import EngineFailed, InputError, Unavailable
from sparsebench.common.precisions import EXACT
from sparsebench.common.records import LayerFacts
from sparsebench.common.requests import Sizes
from sparsebench.common.specs import ORACLE, ModelSpec, NetworkSpec
from sparsebench.config.engine import load_engine
from sparsebench.config.target import Target
from sparsebench.config.workload import Workload
from sparsebench.targets.builds import ensure_packages
from sparsebench.targets.environments import ensure_stack
from sparsebench.targets.workers import OpenWorker, Setup, open_oracle, open_worker, oracle_setup

ARRAYS, FACTS, IMPORTS = "arrays.npz", "facts", "imports.json"


@dataclass(frozen=True)
class References:
    paths: list[Path]
    layers: list[list[LayerFacts]]  # for each frame
    sizes: Sizes
    network_code: str  # a hash of the backbone's files, and of what they import from elsewhere


class _Oracle(ExitStack):
    """Makes entries of the cache. Its worker starts when the first one is missing."""

    def __init__(
        self, workload: Workload, network: NetworkSpec, threads: int | None, card: Target | None = None
    ) -> None:
        super().__init__()
        self.workload, self.network, self.threads, self.card = workload, network, threads, card
        self._loaded: tuple[OpenWorker, Sizes] | None = None
        self._current: list[dict[str, str]] = [{}]  # lists of imports that were found unchanged

    def key(self, *parts: object) -> str:
        code = code_digest(*WORKER_SIDE), backbone_digest(self.workload.plugin), plugin_digest("adapters", ORACLE)
        # A model's own code can change the weights of an entry whose name stays the same.
        weights = self.network.weights and file_digest(Path(self.network.weights).with_name(entries.MANIFEST))
        return digest(code, replace(self.network, weights=weights, int8=None), *parts)

    def is_current(self, folder: Path) -> bool:
        """No key can hold what the plug-ins import from elsewhere, since only running them tells what that is."""
        then = json.loads((folder / IMPORTS).read_bytes())
        if then not in self._current:
            setup = oracle_setup()
            self._current.append(ensure_stack(setup.engine, setup.target, then).code)
        return then in self._current

    def convert(self, weights_digest: str | None, folder: Path) -> None:
        checkpoint = self.workload.checkpoint
        source = checkpoint.path and str(Path(checkpoint.path).expanduser().absolute())
        try:
            worker = self.enter_context(open_oracle(self.workload.plugin, self.threads))
            engine = worker.ask.convert_checkpoint(
                self.network, source, str(folder / ARRAYS), checkpoint.prefix, checkpoint.layout
            )
        except EngineFailed as failure:
            what = f"{checkpoint.path} could not be loaded into" if source else "there was an error in building"
            raise InputError(f"{what} {self.workload.name}: {failure}") from None
        if source and file_digest(Path(source)) != weights_digest:
            raise InputError(f"{checkpoint.path} has changed since this command began; repeat the command")
        (folder / FACTS).write_bytes(channel.encode([engine]))
        (folder / IMPORTS).write_text(json.dumps(worker.loaded_code(by_plugins=True)))

    def calibrate(self, frames: list[Path], folder: Path) -> None:
        name, int8 = self.workload.name, self.workload.int8
        terminal.say(f"{name}: calibrating int8")
        try:
            worker = self.enter_context(open_oracle(self.workload.plugin, self.threads))
            found = worker.ask.calibrate(self.network, list(map(str, frames)), int8.keep_wide, int8.wide_ends)
        except EngineFailed as failure:
            raise InputError(f"{name} does not run on the {ORACLE} engine: {failure}") from None
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        (folder / FACTS).write_bytes(channel.encode(found))
        (folder / IMPORTS).write_text(json.dumps(worker.loaded_code(by_plugins=True)))

    def compute(self, frame: Path, folder: Path) -> None:
        if self.card:
            # What the network imports from elsewhere is hashed on this machine, so such a one is left to the CPU.
            with suppress(EngineFailed, InputError):
                if not self._compute(frame, folder):
                    return
            self.close()
            self.card = self._loaded = None
        try:
            self._compute(frame, folder)
        except EngineFailed as failure:
            raise InputError(f"{self.workload.name} does not run on the {ORACLE} engine: {failure}") from None
        except InputError as error:
            raise InputError(f"{self.workload.name}: {error}") from None

    def _compute(self, frame: Path, folder: Path) -> dict[str, str]:
        """Returns the code that the network imports from elsewhere."""
        worker, sizes = self._loaded = self._loaded or self._load()
        connection = worker.connection
        layers = worker.ask.reference_outputs(connection.ship(frame), connection.name(folder / ARRAYS))
        connection.fetch(folder / ARRAYS)
        imports = worker.loaded_code(by_plugins=True)
        (folder / FACTS).write_bytes(channel.encode([sizes, layers]))
        (folder / IMPORTS).write_text(json.dumps(imports))
        return imports

    def _load(self) -> tuple[OpenWorker, Sizes]:
        setup = Setup(load_engine(ORACLE, self.card), self.card, EXACT, 1) if self.card else oracle_setup(self.threads)
        worker = self.enter_context(open_worker(setup, self.workload.plugin))
        where = "card" if self.card else "CPU"
        terminal.say(f"{self.workload.name}: computing the float64 reference outputs on the {where}")
        return worker, worker.load(self.network)


def network_spec(workload: Workload, weights_digest: str | None, from_points: bool = True) -> NetworkSpec:
    """Converts the checkpoint on first use, so that no engine's environment ever opens it.

    A user's own model always goes through that step, so that every engine gets the weights of one build of it.
    """
    model = _model_spec(workload)
    network = NetworkSpec(workload.definition, workload.network, workload.voxels, None, from_points, model=model)
    if workload.checkpoint.path is None and model is None:
        return network
    with _Oracle(workload, network, threads=1) as oracle:
        key = oracle.key(weights_digest, workload.checkpoint.model_dump(exclude={"path"}))
        folder = entries.ensure("weights", key, partial(oracle.convert, weights_digest), oracle.is_current)
    if model is not None:
        read = [Path(name).expanduser() for name in json.loads((folder / IMPORTS).read_bytes())]
        read = [path for path in read if not path.is_relative_to(cache_dir())]  # as its requirements are
        model = replace(model, files=[str(path) for path in read if any(map(path.is_relative_to, model.homes))])
    return replace(network, weights=str(folder / ARRAYS), model=model)


def _model_spec(workload: Workload) -> ModelSpec | None:
    model = workload.model_spec()
    if model is None or not workload.requirements:
        return model
    setup = oracle_setup()
    try:
        folder = ensure_packages(f"what {workload.name} requires", workload.requirements, setup.engine, setup.target)
    except Unavailable as error:
        raise InputError(f"{workload.name}: requirements: {error}") from None
    return replace(model, packages=[str(folder)])


def engine_of_model(workload: Workload, weights_digest: str | None) -> str:
    """The name of the engine whose layers a user's model is built from."""
    folder = Path(str(network_spec(workload, weights_digest).weights)).parent
    return str(channel.decode((folder / FACTS).read_bytes())[0])


def ensure_calibration(
    workload: Workload, network: NetworkSpec, frames: list[Path], threads: int | None
) -> Calibration:
    with _Oracle(workload, network, threads) as oracle:
        key = oracle.key(list(map(file_digest, frames)), workload.int8.keep_wide, workload.int8.wide_ends)
        folder = entries.ensure("weights", key, partial(oracle.calibrate, frames), oracle.is_current)
    found: Calibration = channel.decode((folder / FACTS).read_bytes())
    return found


def ensure_references(
    workload: Workload, network: NetworkSpec, frames: list[Path], threads: int | None, card: Target | None
) -> References:
    """They are kept by the frame's content, so a frame is computed once, whichever runs it is part of.

    With `card`, a target that is held, they are computed on its GPU. Where that fails, as for want of memory, this
    machine's CPU takes over.
    """
    with _Oracle(workload, network, threads, card) as oracle:
        folders = [
            entries.ensure("references", oracle.key(file_digest(one)), partial(oracle.compute, one), oracle.is_current)
            for one in frames
        ]
    facts = [channel.decode((folder / FACTS).read_bytes()) for folder in folders]
    return References(
        paths=[folder / ARRAYS for folder in folders],
        layers=[layers for _, layers in facts],
        sizes=facts[0][0],
        network_code=digest(backbone_digest(workload.plugin), json.loads((folders[0] / IMPORTS).read_bytes())),
    )
