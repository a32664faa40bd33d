"""Axis titles, from ROOT's TLatex to matplotlib's mathtext."""

import re

from histlike.workspace.presentation import MathLabel

_GREEK = (
    "alpha beta gamma delta epsilon varepsilon zeta eta theta kappa lambda mu nu xi pi rho sigma "
    "tau phi varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_SYMBOLS = sorted([*_GREEK.split(), "pm", "times", "rightarrow", "ell"], key=len, reverse=True)
_SYMBOL = rf"#(?:{'|'.join(_SYMBOLS)})"
_INSIDE = rf"(?:{_SYMBOL}|[A-Za-z0-9,.+*()' -])+"
# A letter or symbol with at most one subscript and one superscript, or a symbol alone.
_SCRIPTS = rf"(?:_\{{{_INSIDE}\}}(?:\^\{{{_INSIDE}\}})?|\^\{{{_INSIDE}\}}(?:_\{{{_INSIDE}\}})?)"
_FORMULA = re.compile(rf"(?:#bar\{{{_INSIDE}\}}|{_SYMBOL}){_SCRIPTS}?|[A-Za-z0-9)]{_SCRIPTS}")
_MAX_CHARACTERS = 200


def axis_label(title: str) -> str | None:
    r"""Return a histogram's axis title as a label. One with other TLatex stays plain text.

    >>> axis_label("m_{#tau#tau} [GeV]").math
    '$\\mathrm{m_{\\tau \\tau }}$ [GeV]'
    """
    if len(title) > _MAX_CHARACTERS or re.search(r"[#$\\{}]", _FORMULA.sub("", title)):
        return title
    math = _FORMULA.sub(lambda found: rf"$\mathrm{{{_mathtext(found[0])}}}$", title)
    return MathLabel(title, math.replace("$$", "")) if math != title else title or None


def _mathtext(formula: str) -> str:
    spaced = formula.replace(" ", r"\ ").replace("#bar", r"\bar")
    return re.sub(_SYMBOL, lambda found: f"\\{found[0][1:]} ", spaced)
