"""What the panels of yields and their summary by region are both drawn from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes

import histlike as hl
from histlike.infer.measure.yields import ChannelYields
from histlike.present.layout import (
    Entry,
)
from histlike.present.plots.measure import panels
from histlike.present.plots.measure.panels import (
    Layer,
    Stack,
)
from histlike.present.tables.yields import data_name
from histlike.workspace.presentation import Presentation

FRAME_TOP = 0.1  # in inches, of a lone frame


class Drawing(NamedTuple):
    """A result, its stacks in the order of `channels`, and the options of the plot."""

    result: hl.YieldsResult
    presentation: Presentation
    channels: Sequence[ChannelYields]
    stacks: Sequence[Stack]
    order: Sequence[Layer]
    entries: Sequence[Entry]
    stage: str
    note: str
    log: bool | None
    y_range: tuple[float, float] | None
    ratio_range: tuple[float, float] | None

    def draw_stack(self, main: Axes, ratio: Axes, stack: Stack, room: float, data: str) -> None:
        panels.draw_stack(
            main,
            ratio,
            stack,
            self.order,
            log=self.log,
            room=room,
            data=data,
            ratio_range=self.ratio_range,
        )

    def data_word(self, channels: Sequence[ChannelYields]) -> str:
        """Return "Data", or for pseudo-data their kind in one word."""
        return data_name(self.result, channels).split()[0].capitalize()
