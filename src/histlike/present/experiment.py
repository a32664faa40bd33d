"""The experiment's label, with its status, energy and luminosity, which mplhep draws."""

from typing import Any

from matplotlib.axes import Axes

from histlike.present.text import label, widest
from histlike.workspace.presentation import Style

HEIGHT_INSIDE, HEIGHT_ABOVE = 0.5, 0.3  # in inches

_INSIDE = ("ATLAS", "LHCb", "ALICE", "Belle II")  # Others have their label above the frame.
_NAME, _STATUS, _BEAMS = 15, 12.5, 11  # font sizes
_ABOVE_FRAME, _ATLAS_CORNER = 0, 4  # mplhep's `loc`


def has_label(style: Style) -> bool:
    return any((style.experiment, style.status, style.energy, style.luminosity))


def goes_inside(style: Style) -> bool:
    return style.experiment in _INSIDE


def draw_label(axes: Axes, style: Style, *, inside: bool) -> None:
    """Draw the label in the top left corner of the axes, or along their upper edge."""
    from mplhep.label import exp_text  # which takes long to import, as it brings pyplot

    name, status, beams = label(style.experiment or ""), label(style.status or ""), _beams(style)
    sizes = (_NAME, _STATUS, _BEAMS)
    name_width, status_width, beams_width = (
        widest([text], size) for text, size in zip((name, status, beams), sizes, strict=True)
    )
    left = 1.1 * name_width + status_width
    needed = max(left, beams_width) + 0.5 if inside else left + beams_width + 0.3
    shrink = min(axes.bbox.width / axes.figure.dpi / needed, 1)
    is_atlas = style.experiment == "ATLAS"
    options: dict[str, Any] = {
        "loc": _ATLAS_CORNER if inside else _ABOVE_FRAME,
        "fontsize": tuple(shrink * size for size in (*sizes, _BEAMS)),
        "fontstyle": (
            "italic" if is_atlas else "normal",
            "normal" if goes_inside(style) else "italic",
            *("normal", "normal"),
        ),
    }
    exp_text(name, status, lumi=beams or None, ax=axes, scilocator_adjust=False, **options)


def _beams(style: Style) -> str:
    def amount(value: float | str | None, unit: str) -> str:
        return label(value or "") if value is None or isinstance(value, str) else f"{value:g} {unit}"

    energy, luminosity = amount(style.energy, "TeV"), amount(style.luminosity, "fb$^{-1}$")
    if goes_inside(style):
        return ", ".join(filter(None, (energy and rf"$\sqrt{{s}}$ = {energy}", luminosity)))
    return f"{luminosity} ({energy})" if energy and luminosity else luminosity or energy
