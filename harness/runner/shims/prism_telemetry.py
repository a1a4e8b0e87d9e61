"""The training hooks, under the name that miner code imports. It is also `ctx["telemetry"]`."""

import importlib
import sys
from types import ModuleType

from harness.runner.telemetry import FinishEvaluation, finish_evaluation, report

__all__ = ["FinishEvaluation", "finish_evaluation", "report"]


class _Picklable(ModuleType):
    """So that `ctx` can be handed to a spawned worker."""

    def __reduce__(self) -> tuple[object, ...]:
        return importlib.import_module, (self.__name__,)


sys.modules[__name__].__class__ = _Picklable
