"""Cuts a derivation at its headings (`KINETIC:`) and at bare statements (`T = ...`, `dx/dt = ...`)."""

import re
from collections.abc import Iterator

from qgre.domain.credit.segments import Mark, on_text, outside_thinking, step_label

_HEADINGS = (
    r"(?:generali[sz]ed )?coordinates?",
    r"(?:conjugate |canonical |generali[sz]ed )?moment(?:um|a)",
    r"kinetic(?: energy)?",
    r"potential(?: energy)?",
    r"hamiltonian",
    r"(?:hamilton['’]?s )?equations?(?: of motion)?",
)
_SYMBOL = r"\\?[^\W\d_]{1,8}(?:_(?:\{[^{}\n]{1,12}\}|\\?\w{1,8})|\d)?"
_D = r"(?:d|\\mathrm\{d\})"
_ARGUMENTS = r"(?:\([^()=\n]{1,30}\))?"
_RATES = (
    rf"{_D} ?{_SYMBOL} ?/ ?{_D}t",
    rf"\\[dt]?frac\{{{_D} ?{_SYMBOL}\}}\{{{_D} ?t\}}",
    rf"\\dot ?\{{?{_SYMBOL}\}}?(?:_\S{{1,12}}?)?",
    rf"{_SYMBOL}(?:_?dot|['′])",
    r"(?:[ẋẏżṙṗ]|[^\W\d_]\u0307)(?:_\S{1,12}?)?",
    rf"d{_SYMBOL}_?dt",
)
_STATEMENTS = (
    r"q(?:_?\d)?",
    r"p(?:_(?:\{[^{}\n]{1,12}\}|\\?\w{1,8}(?<!dot))|\d)?",
    rf"(?:T|KE?){_ARGUMENTS}",
    rf"(?:V|U|PE){_ARGUMENTS}",
    rf"(?:H|\\mathcal\{{H\}}){_ARGUMENTS}",
    "|".join(_RATES),
)
_BULLET = r"(?:[ \t>#*_`$•-]|\\[\[(]|\d{1,2}[.)]|(?i:step) \d{1,2}[.:]){0,16}+"
_CLOSING = r"[ \t*_`$&]{0,8}+"
_OPENINGS = re.compile(
    "|".join(
        rf"(?P<step{step}>^{_BULLET}(?i:{heading}){_CLOSING}{_ARGUMENTS}{_CLOSING}(?:[:=]|\r?$)"
        rf"|(?:^|(?<=;)){_BULLET}(?:{statement}){_CLOSING}=)"
        for step, (heading, statement) in enumerate(zip(_HEADINGS, _STATEMENTS, strict=True), start=1)
    ),
    re.MULTILINE,
)
_TIES = {"q_kinetic": 3, "q_potential": 4, "q_hamiltonian": 5, "q_dqdt": 6, "q_dpdt": 6, "q_consistency": 6}


def _marks(text: str) -> Iterator[Mark]:
    for opening in _OPENINGS.finditer(text):
        yield opening.start(), step_label(str(opening.lastgroup).removeprefix("step"))


SEGMENTER = on_text(outside_thinking(_marks), _TIES)
