"""One worker for each engine, shared by the tests of a file, since starting one takes longer than most tests."""

from contextlib import ExitStack, chdir, contextmanager

from sparsebench.common.errors import EngineFailed
from sparsebench.common.specs import EngineSpec
from sparsebench.config.engine import load_engine
from sparsebench.config.target import load_target
from sparsebench.targets.workers import Setup, open_worker


class Workers(ExitStack):
    def __init__(self, project):
        super().__init__()
        self._project, self._open = project, {}

    @contextmanager
    def of(self, engine):
        """With a new adapter, since each is made for one network. A worker that has failed serves no other test."""
        with chdir(self._project.path):
            cpu = load_target("cpu")
            setup = Setup(load_engine(engine, cpu), cpu, "fp32", 1)
            if engine not in self._open:
                self._open[engine] = self.enter_context(open_worker(setup))
        try:
            self._open[engine].ask.start(EngineSpec(setup.engine.adapter, setup.engine.settings), None)
            yield self._open[engine]
        except EngineFailed:
            del self._open[engine]
            raise
