"""What a figure shows."""

from xml.etree import ElementTree

import numpy as np
from matplotlib.legend import Legend
from matplotlib.text import Text

from histlike.present.plotting import image
from histlike.present.rc import house_style


def drawn_text(figure):
    """Return the strings in the figure's SVG. A formula would be in pieces."""
    root = ElementTree.fromstring(image(figure, "svg", outlines=False))
    return [element.text or "" for element in root.iterfind(".//{*}text")]


def markers(axes):
    return np.concatenate([line.get_xydata() for line in axes.lines if line.get_marker() == "o"])


def assert_text_is_legible(figure):
    """No text leaves the figure, and no two of the texts placed by hand overlap."""
    with house_style():
        figure.draw_without_rendering()
        texts = [*figure.texts, *(text for axes in figure.axes for text in axes.texts)]
        texts += [t for axes in figure.axes for child in axes.child_axes for t in child.texts]
        texts += [text for legend in figure.findobj(Legend) for text in legend.findobj(Text)]
        boxes = np.array([t.get_window_extent().extents for t in texts if t.get_text()])
    assert boxes.min() >= 0
    assert np.all(boxes[:, 2:] <= figure.bbox.max)
    overlaps = np.all(boxes[:, None, :2] + 1 < boxes[None, :, 2:], axis=2)
    assert np.sum(overlaps & overlaps.T) == len(boxes)
