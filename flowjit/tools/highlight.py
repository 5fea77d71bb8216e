"""Syntax highlighting for dumps on a terminal."""

from typing import Any, ClassVar

import pygments
from pygments import token
from pygments.formatters import TerminalFormatter
from pygments.lexer import RegexLexer
from pygments.lexers import get_lexer_by_name

_LANGUAGES = {"numba": "python", "llvm": "llvm", "asm": "gas", "ptx": "ptx", "dot": "graphviz"}
_KEYWORDS = (
    "graph|kernel|loops|routine|for|in|to|step|if|else|where|parallel|reduction|return|yield"
    "|module|param|requires|call|library_call|view|writes|func"
)


class _IRLexer(RegexLexer):  # type: ignore[misc]
    tokens: ClassVar[dict[str, Any]] = {
        "root": [
            (r"//.*", token.Comment),
            (r'[%@]?"(\\.|[^"\\])*"', token.String),
            (r"%[\w.]+", token.Name.Variable),
            (r"@[\w.]+", token.Name.Function),
            (r"(bool|[uif]\d\d|[ui]8|bf16)(x\d+)*\b", token.Keyword.Type),
            (rf"({_KEYWORDS}|load|store|check|write)\b", token.Keyword),
            (r"(\d[\d.e]*|inf|nan|True|False)\b", token.Number),
            (r"\w+|\W", token.Text),
        ]
    }


def highlighted(text: str, stage: str) -> str:
    lexer = get_lexer_by_name(_LANGUAGES[stage]) if stage in _LANGUAGES else _IRLexer()
    return str(pygments.highlight(text, lexer, TerminalFormatter()))
