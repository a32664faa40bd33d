"""The experiment's label, with its status, energy and luminosity, which mplhep draws."""

from typing import Any

from matplotlib.axes import Axes

from histlike.present.text import label, widest
from histlike.workspace.presentation import Style

HEIGHT_ABOVE = 0.26  # in inches

_INSIDE = ("ATLAS", "LHCb", "ALICE", "Belle II")  # Others have their label above the frame.
_SIZES = (15, 12.5, 11)  # of the name, the status and the beams
_ABOVE_FRAME, _ATLAS_CORNER = 0, 4  # mplhep's `loc`
_HEIGHT_INSIDE, _LEFT, _TOP = 0.52, 0.2, 0.17  # in inches
_MARK = "experiment"  # the id of a label that is inside its axes


def has_label(style: Style) -> bool:
    return any((style.experiment, style.status, style.energy, style.luminosity))


def goes_inside(style: Style) -> bool:
    return style.experiment in _INSIDE


def size_inside(style: Style) -> tuple[float, float]:
    """Return the width and the height in inches that the label takes up inside a frame."""
    if not goes_inside(style):
        return 0, 0
    first, second = _widths(style)
    return max(first, second), _HEIGHT_INSIDE if second else 0.55 * _HEIGHT_INSIDE


def share_of(axes: Axes) -> float:
    """Return the fraction of the axes' height that a label inside them takes up."""
    is_inside = any(text.get_gid() == _MARK for text in axes.texts)
    return is_inside * _HEIGHT_INSIDE * axes.figure.dpi / axes.bbox.height


def draw_label(axes: Axes, style: Style, *, inside: bool) -> None:
    """Draw the label in the top left corner of the axes, or along their upper edge."""
    from mplhep.label import exp_text  # which takes long to import, as it brings pyplot

    name, status, beams = _texts(style)
    width, height = axes.bbox.width / axes.figure.dpi, axes.bbox.height / axes.figure.dpi
    needed = max(_widths(style)) + 2 * _LEFT if inside else sum(_widths(style)) + 0.3
    sizes = [min(width / needed, 1) * size for size in _SIZES]
    slants = ["italic" if style.experiment == "ATLAS" else "normal"]
    slants += ["normal" if goes_inside(style) else "italic", "normal", "normal"]
    options: dict[str, Any] = {"fontsize": (*sizes, sizes[-1]), "fontstyle": tuple(slants)}
    options |= {"loc": _ATLAS_CORNER if inside else _ABOVE_FRAME, "scilocator_adjust": False}
    texts = exp_text(name, status, lumi=beams or None, ax=axes, **options)
    if inside:  # mplhep's margin grows with the axes, and the legend's place counts on this one.
        x, y = texts[0].get_position()
        for text in filter(None, texts):
            own_x, own_y = text.get_position()
            text.set_position((own_x - x + _LEFT / width, own_y - y + 1 - _TOP / height))
        texts[0].set_gid(_MARK)


def _texts(style: Style) -> tuple[str, str, str]:
    return label(style.experiment or ""), label(style.status or ""), _beams(style)


def _widths(style: Style) -> tuple[float, float]:
    """Return the widths of the name with the status, and of the energy with the luminosity."""
    pairs = zip(_texts(style), _SIZES, strict=True)
    name, status, beams = (widest([text], size) for text, size in pairs)
    return 1.1 * name + 0.1 + status, beams


def _beams(style: Style) -> str:
    def amount(value: float | str | None, unit: str) -> str:
        return (
            label(value or "") if value is None or isinstance(value, str) else f"{value:g} {unit}"
        )

    energy, luminosity = amount(style.energy, "TeV"), amount(style.luminosity, "fb$^{-1}$")
    if goes_inside(style):
        return ", ".join(filter(None, (energy and rf"$\sqrt{{s}}$ = {energy}", luminosity)))
    return f"{luminosity} ({energy})" if energy and luminosity else luminosity or energy
