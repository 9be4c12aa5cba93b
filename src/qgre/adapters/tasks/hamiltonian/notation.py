"""Plain text, Python, Unicode, LaTeX and Markdown, reduced to one notation.

In it a power is `^`, a Greek letter is itself, a subscript is `_x`, a time derivative is `x'`, a fraction may be
`FRACTION{a}{b}`, and a chain of equalities stands on one line. Every repetition in a pattern is bounded, or cannot be
entered twice, so the cost is linear in the text.
"""

import re
import unicodedata

from qgre.adapters.tasks.hamiltonian.rewriting import Rewritten, rule

BREAK = "¦"
"""Where mathematics starts or stops: a dollar sign, a bold marker, an arrow."""
UNIT = "§"
UNKNOWN = "¿"
FRACTION = "⁄"
LETTER = "A-Za-zΑ-Ωα-ω"
FUNCTIONS = "arcsin arccos arctan asin acos atan sinh cosh tanh sech sqrt sin cos tan cot sec csc exp log ln abs Abs"

_GREEK_NAMES = "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_GREEK = {
    name: unicodedata.lookup(f"greek {case} letter {word.replace('lambda', 'lamda')}")
    for word in _GREEK_NAMES.split()
    for name, case in ((word, "small"), (word.title(), "capital"))
}
_COMMANDS = {
    **_GREEK,
    **{"var" + name: _GREEK[name] for name in ("theta", "phi", "epsilon", "rho")},
    **{name: f" {name}" for name in FUNCTIONS.split()},
    **dict.fromkeys(("frac", "dfrac", "tfrac", "cfrac"), FRACTION),
    **dict.fromkeys(("cdot", "times", "ast"), "*"),
    **dict.fromkeys(("approx", "equiv", "simeq"), "="),
    **dict.fromkeys(
        ("left", "right", "big", "Big", "bigg", "Bigg", "bigl", "bigr", "Bigl", "Bigr", "biggl", "biggr"), ""
    ),
    **dict.fromkeys(("displaystyle", "textstyle", "boxed", "fbox", "rm", "bf"), ""),
    **dict.fromkeys(("quad", "qquad", "implies", "Rightarrow", "Longrightarrow", "rightarrow", "to", "iff"), BREAK),
    **dict.fromkeys(("therefore", "tag", "label", "nonumber", "notag", "item", "checkmark", "ge", "geq"), BREAK),
    **{"partial": "∂", "div": "/", "ell": "l", "prime": "'", "circ": "°", "degree": "°", "dot": "˙"},
    **{"lvert": "|", "rvert": "|", "newline": "\n"},
}
_CHARACTERS = {
    **dict.fromkeys("−–‐‑", "-"),
    **dict.fromkeys("×·⋅∙∗", "*"),
    **dict.fromkeys("÷∕⁄", "/"),
    **dict.fromkeys("≈≡≃", "="),
    **dict.fromkeys("′’", "'"),
    **dict.fromkeys("±∓∞∫∑∇″\u0308", UNKNOWN),
    **dict.fromkeys("→⇒⟹—§", BREAK),
    **dict.fromkeys("\u200b\u200c\u200d\u2060\u2061\u2062\ufeff", ""),
    "√": " sqrt ",
    "˙": "\u0307",
}
_NAME = rf"[{LETTER}][{LETTER}0-9_]{{0,11}}"
_SUBSCRIPT = rf"_[{LETTER}0-9]{{1,3}}(?:_[0-9])?"
_BRACED = r"(?:[^{}]|\{[^{}]{0,80}\}){0,200}"
_D = "[d∂](?:(?<![A-Za-z]d) )?"
_UNIT_TEXT = re.compile(r"(?:kg|rad|Hz|cdot|[mNJsWC]|[-\s\\,/*·⋅^²³{}()0-9])+")


def _character(match: re.Match[str]) -> str:
    character = match[0]
    if character in _CHARACTERS:
        return _CHARACTERS[character]
    plain = unicodedata.normalize("NFKD", character)
    if "⁄" in plain:
        return f"({plain.replace('⁄', '/')})"
    return plain.replace("\u0308", UNKNOWN) if len(plain) <= 3 else character


def _script(match: re.Match[str]) -> str:
    plain = unicodedata.normalize("NFKC", match[0]).replace("−", "-")
    return f"^({plain})" if match[1] else f"_{plain}"


def _styled(match: re.Match[str]) -> str:
    style, content = match.groups()
    if style in ("text", "textrm", "mathrm") and _UNIT_TEXT.fullmatch(content) and re.search("[A-Za-z]", content):
        return UNIT
    return f" {content} " if style.startswith("text") and len(content) > 1 else content


def _subscript(match: re.Match[str]) -> str:
    return "_" + re.sub("[ _{}]", "", match[1])


_RULES = (
    # Characters
    rule(r"([⁰¹²³⁴-⁹⁺⁻ᵗˣ]+)|[₀-₉ₐ-ₜᵢ-ᵪ]+", _script),
    rule(r"[^\x00-\x7fα-ω∂°\u0400-\u1cff\u2e80-\ud7ff]", _character),
    rule(r"\r\n?", "\n"),
    # LaTeX
    rule(r"\\\\(?=[A-Za-z]{3}|[()])", "\\"),  # escaped twice, as in JSON
    rule(r"\\\\\s{0,40}&? ?(?:\\q?quad ?)?(?=[+-] )", " "),
    rule(r"\\\\(?:\[\w{1,6}\])?|\\(?:begin|end)\{[a-z*]{1,12}\}(?:\{[lcr]{1,6}\})?|<br ?/?>", "\n"),
    rule(rf"\\underbrace\{{({_BRACED})\}}_(?:\{{{_BRACED}\}}|\w)", "({1})"),
    rule(rf"\\(text(?:rm|bf|it)?|math[a-z]{{2,4}}|operatorname|boldsymbol|mbox|hat|vec) ?\{{({_BRACED})\}}", _styled),
    rule(rf"\{{({_BRACED})\\over\b({_BRACED})\}}", "(({1})/({2}))"),
    rule(r"\\[,;:! ]|[&~\t]", " "),
    rule(r"\\([{}_*])", "{1}"),
    rule(r"\\([A-Za-z]+)", lambda match: _COMMANDS.get(match[1], UNKNOWN)),
    # Python, then Markdown, which shares its asterisks
    rule(r"\b(?:np|numpy|math|sp|sympy)\.(?=[A-Za-z])", ""),
    rule(r"\bpow\(([\w.]{1,12}), ?([\w.-]{1,12})\)", "({1}^{2})"),
    rule(r"Rational\((-?\d{1,20}), ?(\d{1,20})\)", "({1}/{2})"),
    rule(r"(?<=[\w)\]}'\u0307])(?: ?\*\* ?(?=-?\d)|\*\*(?=[\w({-])| \*\* )", "^"),
    rule(r"<(?:sup>([^<>\n]{1,20})</sup|sub>(\w{1,8})</sub)>", lambda m: f"^({m[1]})" if m[1] else f"_{m[2]}"),
    rule(r"\*\*+|__+|[$`]+|\\[()\[\]]|=?[=-]>|===+|i\.e\.|e\.g\.|</?[a-z][a-z0-9_]{0,24}>", BREAK),
    rule(r"(?<![\w)] )(?<![\w)])\*([^\s*][^*\n]{0,200}(?<! ))\*(?![\w(])", BREAK + "{1}" + BREAK),
    rule(r" (plus|minus|times) (?=[\d(])", lambda match: {"plus": " + ", "minus": " - ", "times": " * "}[match[1]]),
    rule(r"[<>!]=", "≠"),
    rule(r":=|==", "="),
    rule(r" {3,}", "  "),
    # Symbols
    rule(r"[Tt]heta|[Oo]mega|alpha|gamma|lambda|(?:(?<![A-Za-z])|(?<=\b[dp]))(?:phi|psi|rho)", lambda m: _GREEK[m[0]]),
    rule(rf"(?<![A-Za-z])(?:{'|'.join(_GREEK)})(?![A-Za-z])", lambda match: _GREEK[match[0]]),
    rule(r"_\{((?:[\w ]|\{\w{1,8}\}){1,24})\}", _subscript),
    rule(r"(?<![\d.])(\d{1,3}(?:\.\d{1,6})?) ?(?:\^ ?\{?°\}?|\^?°|deg(?:rees)?\b)(?:(?<=\{°)\})?", "({1}*π/180)"),
    rule(rf"{FRACTION} ?(\d) ?(\d)", FRACTION + "{{{1}}}{{{2}}}"),
    rule(r"\|([^|=\s](?:[^|=\n]{0,80}[^|=\s])?)\|", " abs({1})"),
    rule(r"\b1/2m(?=\)| ?\*? ?p)", "1/(2m)"),
    rule(r"(p\w{0,4}\^\(?2\)? ?/ ?2) m\b(?!/s)", "{1}m"),
    # Time derivatives
    rule(rf"˙ ?(?:\{{ ?({_NAME}) ?\}}|([{LETTER}]))({_SUBSCRIPT})?", "{1}{2}{3}'"),
    rule(rf"(?:\u0307|'|\^\{{?'\}}?)({_SUBSCRIPT})|(?<=p)\u0307([{LETTER}0-9]\d?)\b|\u0307|\^\{{'\}}|\^'", "{1}{2}'"),
    rule(rf"{FRACTION}\{{ ?{_D}({_NAME})(?:\(t\))? ?\}}\{{ ?{_D}t ?\}}", "{1}'"),
    rule(rf"(?:{FRACTION}\{{d\}}\{{d ?t\}}|\(d/dt\)|d/dt) ?(?:\(({_NAME})\)|({_NAME}))", "{1}{2}'"),
    rule(rf"{_D}(?:\(({_NAME})\)|({_NAME}?)(?:\(t\))?)(?: ?/ ?|_|(?<=\bd\w)){_D}t(?![A-Za-z^])", "{1}{2}'"),
    rule(rf"\b([{LETTER}]\d?|p_?[{LETTER}]\d?)[_-]?dot({_SUBSCRIPT})?\b", "{1}{2}'"),
    # Layout
    rule(rf"{BREAK} ?([+-]) ?{BREAK}", " {1} "),
    rule(rf"(?<=[^\s{BREAK}])[\s{BREAK}]{{0,80}}[\n{BREAK}][ {BREAK}]{{0,8}}(?==)", " "),
    rule(rf"(?<=[=+])[ {BREAK}]{{0,8}}[\n{BREAK}][\s{BREAK}]{{0,80}}", " "),
    rule(r"\n(?: {0,2}(?=\+ [^=\n]{1,200}(?:\n|$))|  (?=- [\d(][^=\n]{1,200}(?:\n|$)))", " "),
)


def normalise(text: str) -> Rewritten:
    return Rewritten(text, _RULES)


def symbol(name: str) -> str:
    """One spelling for `p_theta`, `p_{θ}` and `pθ`."""
    return normalise(name.strip()).text.replace("_", "")
