"""A step that decides for itself whether a series needs it."""

from abc import ABC, abstractmethod
from typing import Self

from ..pipeline.request import Request
from ..pipeline.series import Series
from ..pipeline.step import Step


class Correction(Step, ABC):
    """Subclasses are frozen dataclasses. A task's request lists those that the task accepts."""

    @classmethod
    @abstractmethod
    def planned(cls, request: Request, series: Series) -> Self | None:
        """The step that this series needs, or None. It may read any part of the series."""
