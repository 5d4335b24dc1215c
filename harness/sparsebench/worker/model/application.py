"""The model that an application calls: points in, and the task's answer out."""

from __future__ import annotations

import functools
import tempfile
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, Sequence

import numpy as np
import torch

from sparsebench.common.agreement import BOX, CENTRE
from sparsebench.common.arrays import ArrayFormat, CloudError, Measurements, read_array
from sparsebench.common.deployment import Deployment
from sparsebench.common.errors import InputError, Unsupported
from sparsebench.common.fitting import fit
from sparsebench.common.frame import Frame
from sparsebench.common.voxels import voxelise
from sparsebench.worker.model import guest
from sparsebench.worker.model.answers import Parts, answer_parts, box_parts, point_parts
from sparsebench.worker.model.device import check_cuda
from sparsebench.worker.model.network import to_tensors
from sparsebench.worker.model.plugins import adapter_class
from sparsebench.worker.model.training import bound


class Answer(Mapping[str, Any]):
    """Read like a dict. Each value is computed when it is first read, so labels do not wait for scores."""

    def __init__(self, parts: Mapping[str, Callable[[], Any]], read: Callable[[Callable[[], Any]], Any]) -> None:
        self._parts, self._read = parts, read
        self._values: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            self._values[name] = self._read(self._parts[name])
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._parts

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __repr__(self) -> str:
        return repr(dict(self))


def _as_array(points: Any) -> np.ndarray:
    if isinstance(points, torch.Tensor):
        points = points.detach().cpu()
        return (points.float() if points.dtype == torch.bfloat16 else points).numpy()
    try:
        return np.asarray(points)
    except ValueError as error:
        raise CloudError(f"the points are not an array: {error}") from None


class Model:
    """A network on an engine. Call it with a cloud of points.

    `columns` names the columns of a plain array, and `classes` the labels, where the data set does.
    """

    def __init__(
        self,
        deployment: Deployment,
        *,
        threads: int | None = None,
        device: str | torch.device | None = None,
        columns: str | Sequence[str] | None = None,
        intensity_range: Any = None,
        colour_range: Any = None,
        folders: Sequence[str] = (),
    ) -> None:
        """`folders` are searched for the engine's packages, after the interpreter's own."""
        self.deployment, self.classes = deployment, list(deployment.classes)
        self._format = deployment.points.changed(columns, intensity_range, colour_range)
        self.columns = list(self._format.columns)
        self.device = torch.device(device or deployment.engine.device)
        self._class_count: int | None = None
        self._folders, self._has_run, self._tuned = folders, False, False
        with self.importing():
            self._start(deployment.threads if threads is None else threads)
        guest.free_a_large_block()

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Around whatever may import or compile."""
        spec = self.deployment
        with guest.TURN, guest.importing(spec.variables, self._folders):
            try:
                yield
            except ModuleNotFoundError as error:
                advice = f"{spec.workload} on {spec.engine_name} needs {error.name}. {spec.install}"
                raise ModuleNotFoundError(advice, name=error.name) from error
        self._threads = guest.Threads()

    def _start(self, threads: int | None) -> None:
        engine, own = self.deployment.engine, torch.get_num_threads()
        self._threads, self._settings = guest.Threads(), []
        if self.device.type == "cuda":
            with nullcontext() if self.device.index is None else torch.cuda.device(self.device):
                check_cuda(engine.precision)
            backends = torch.backends.cuda.matmul, torch.backends.cudnn
            self._settings = [(backend, "allow_tf32", engine.precision == "tf32") for backend in backends]
        self.threads = own
        with self.working(), ExitStack() as undo:
            kind = adapter_class(engine.adapter)
            self.threads = self._thread_count(threads, own, kind.most_threads.get(self.device.type))
            adapter = kind(self.device, engine.precision, engine.settings)
            for owner, name, before, value in adapter.globals_set:
                undo.callback(setattr, owner, name, before)
                self._settings.append((owner, name, value))
            self._threads = guest.Threads()  # with the engine's libraries
            with self.working():
                self.network = bound(self.deployment.network, adapter, engine.as_written)

    def _thread_count(self, asked: int | None, own: int, most: int | None) -> int:
        if asked is None:
            return min(own, most or own)
        if not isinstance(asked, (int, np.integer)) or not 1 <= asked <= 1024:
            raise InputError(f"threads must be a whole number from 1 to 1024, not {asked!r}")
        if most is not None and asked > most:
            name = self.deployment.engine_name
            raise Unsupported(f"{name} gives wrong answers on {asked} {self.device.type} threads; it can use {most}")
        return int(asked)

    @contextmanager
    def working(self) -> Iterator[None]:
        with guest.TURN, ExitStack() as stack:
            stack.enter_context(self._threads.at(self.threads))
            stack.enter_context(guest.attributes(self._settings))
            stack.enter_context(torch.autocast(self.device.type, enabled=False))
            if self.device.type == "cuda" and self.device.index is not None:
                stack.enter_context(torch.cuda.device(self.device))
            yield

    def __repr__(self) -> str:
        spec = self.deployment
        where = f"{spec.engine_name} in {spec.engine.precision}, {self.device}, threads={self.threads}"
        return f"<{spec.workload} on {where}; columns {', '.join(self.columns)}>"

    def __call__(self, points: Any, raw: bool = False) -> Answer:
        """The answer for one cloud, in numpy for numpy and in torch, on the points' device, for torch.

        segmentation    labels (points,) and scores (points, classes); -1 and zeros for a point that was left out
        detection       boxes (boxes, 12), with their labels and scores
        retrieval       descriptor
        classification  label, and scores (classes,)

        With `raw`, or for a workload with no task, `outputs` holds the network's own, named as `infer` saves them.
        Raises CloudError for a cloud that cannot be answered.
        """
        device = points.device if isinstance(points, torch.Tensor) else None
        with self._threads.at(self.threads), np.errstate(all="ignore"):  # NaN and overflow are dealt with
            parts = self.parts(_as_array(points), self._format, raw, tune=True)
        return Answer(parts, functools.partial(self._read, device))

    def _read(self, device: torch.device | None, part: Callable[[], Any]) -> Any:
        """As tensors on that device, or else as numpy's arrays."""

        def converted(value: torch.Tensor) -> Any:
            return value.cpu().numpy() if device is None else value.to(device)

        with self._threads.at(self.threads):
            value = part()
            return (
                {name: converted(one) for name, one in value.items()} if isinstance(value, dict) else converted(value)
            )

    def parts(self, points: np.ndarray, meaning: ArrayFormat, raw: bool, tune: bool) -> dict[str, Callable[[], Any]]:
        """What `__call__` does, for an array of any format. The engine's tuner runs once, when `tune` first allows."""
        spec, task = self.deployment, self.deployment.task
        cloud = read_array(points, meaning, spec.fitting, spec.network.voxels)
        if not len(cloud.xyz):
            return self._nothing(cloud.total)
        frame, rows, centre = self.voxelised(cloud)
        outputs, sites = self._pass(frame, raw, tune)
        point_rows = torch.from_numpy(rows).to(self.device)
        parts: dict[str, Callable[[], Any]] = dict(answer_parts(task, outputs, sites, point_rows)) if task else {}
        if centre is not None and "boxes" in parts:
            boxes = parts["boxes"]().to(torch.float64, copy=True)
            boxes[:, CENTRE] += boxes.new_tensor(centre)
            parts.update(box_parts(boxes))
        if raw or task is None:
            parts["outputs"] = lambda: {**outputs, "input.coords": sites, "input.rows": point_rows}
        return parts

    def voxelised(self, cloud: Measurements) -> tuple[Frame, np.ndarray, np.ndarray | None]:
        """The frame, each point's row in it or -1, and the centre of a georeferenced cloud."""
        voxels = self.deployment.network.voxels
        try:
            fitted = fit(cloud.xyz, cloud.attributes, cloud.intensity_range, self.deployment.fitting, voxels)
            frame = voxelise(fitted.xyz, fitted.feats, voxels, cloud.rows[fitted.kept]).frame  # rows travel as labels
        except InputError as error:
            raise CloudError(str(error)) from None
        except OverflowError:
            raise CloudError(f"a coordinate of {np.abs(cloud.xyz).max():.3g} lies beyond any grid") from None
        assert frame.point_rows is not None and frame.labels is not None
        if len(frame.labels) == cloud.total:
            return frame, frame.point_rows.astype(np.int64), fitted.centre
        rows = np.full(cloud.total, -1, np.int64)
        rows[frame.labels] = frame.point_rows
        return frame, rows, fitted.centre

    def _pass(self, frame: Frame, everything: bool, tune: bool) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
        network = self.network
        # A user's model binds its layers as its first pass meets them.
        with nullcontext() if self._has_run else self.importing(), self.working():
            uploaded = network.upload(frame)
            if tune and not self._tuned:
                with tempfile.TemporaryDirectory() as folder:
                    network.adapter.tuning_folder = Path(folder)
                    network.adapter.tune(lambda: network.run(uploaded))
                self._tuned = True
            outputs = to_tensors(network.run(uploaded, everything))
            self._has_run = True
            if self.device.type == "cuda":  # where an engine may replay a pass into the same buffers
                outputs = {name: tensor.clone() for name, tensor in outputs.items()}
        return outputs, uploaded.coords

    def _nothing(self, total: int) -> Parts:
        """For a cloud of so many rows, of which none is a measurement."""
        task = self.deployment.task
        if task is None or task.kind not in ("segmentation", "detection"):
            raise CloudError(f"none of the cloud's {total:,} rows is a measured point, so the network has no output")
        if task.kind == "detection":
            return box_parts(torch.zeros((0, len(BOX)), dtype=torch.float32))
        logits = torch.zeros((0, self._classes_scored()), dtype=torch.float32)
        return point_parts(logits, torch.zeros(0, dtype=torch.int64), torch.full((total,), -1))

    def _classes_scored(self) -> int:
        """Only a pass tells, so one is made over a single point."""
        spec = self.deployment
        if self._class_count is None and spec.task is not None:
            voxels = spec.network.voxels
            xyz = np.zeros((1, max(3, len(voxels.axes))))
            xyz[0, :3] = np.reshape(voxels.range or (0,) * 6, (2, 3)).mean(axis=0)
            frame = voxelise(xyz, np.zeros((1, len(voxels.features)), np.float32), voxels).frame
            outputs, sites = self._pass(frame, everything=False, tune=False)
            self._class_count = answer_parts(spec.task, outputs, sites, sites[:, 0].long())["scores"]().shape[1]
        return self._class_count or 0
