"""The words of the text form."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from gecore.errors import GeError
from gecore.ir.dtypes import DType

DTYPES = {dtype.value: dtype for dtype in DType}
LITERALS = {"True": True, "False": False, "None": None}
_KEYWORDS = "graph symbol in is as require return built typed primitive inf nan dim dims list bytes scalar _"
RESERVED = frozenset([*DTYPES, *LITERALS, *_KEYWORDS.split()])

WORD = r"[A-Za-z_][A-Za-z0-9_]*"
_TOKEN = re.compile(
    rf"""(?P<space>(?:\s+|\#[^\n]*)+)
    | (?P<word>{WORD}(?:::{WORD})?)
    | (?P<bits>0x[0-9a-fA-F]+)
    | (?P<float>[0-9]+(?:\.[0-9]+(?:e[-+]?[0-9]+)?|e[-+]?[0-9]+))
    | (?P<integer>[0-9]+)
    | (?P<string>"[^"\\\n]*(?:\\.[^"\\\n]*)*")
    | (?P<serial>\$[0-9]+)
    | (?P<mark>\.\.\.?|//|==|!=|<=|[-+*%<=()\[\]{{}},:?@&])
    | (?P<stray>.)""",
    re.VERBOSE,
)


def quoted(name: str) -> str:
    """A name as the text form writes it."""
    return name if re.fullmatch(WORD, name) and name not in RESERVED else json.dumps(name)


@dataclass(frozen=True, slots=True)
class Token:
    """`kind` is the name of a group of `_TOKEN`, or "end"."""

    kind: str
    text: str
    start: int


class Tokens:
    """A cursor over the tokens of a text."""

    def __init__(self, text: str) -> None:
        self._text = text
        found = (Token(str(match.lastgroup), match[0], match.start()) for match in _TOKEN.finditer(text))
        self._tokens = [*(token for token in found if token.kind != "space"), Token("end", "", len(text))]
        self._place = 0

    def peek(self, ahead: int = 0) -> Token:
        """A token that is yet to be taken."""
        return self._tokens[min(self._place + ahead, len(self._tokens) - 1)]

    def take(self, *kinds: str, what: str = "") -> Token:
        """The next token, which must be of one of these kinds if any are given. `what` describes them."""
        token = self.peek()
        if kinds and token.kind not in kinds:
            raise self.expected(what)
        self._place += 1
        return token

    def accept(self, text: str) -> bool:
        """Take the next token if it is this one."""
        found = self.peek().text == text
        self._place += found
        return found

    def expect(self, text: str) -> None:
        """Take the next token, which must be this one."""
        if not self.accept(text):
            raise self.expected(f"'{text}'")

    def string(self) -> str:
        """Take a string, and give its content."""
        token = self.take("string", what="a string")
        try:
            return str(json.loads(token.text))
        except ValueError:
            raise self.error("this is no JSON string", token) from None

    def name(self) -> str:
        """Take an identifier or a string."""
        return self.string() if self.peek().kind == "string" else self.take("word", what="a name").text

    def expected(self, what: str) -> GeError:
        """The error for a wrong next token."""
        found = self.peek()
        return self.error(f"expected {what}, but found {repr(found.text[:30]) if found.text else 'the end'}", found)

    def error(self, message: str, token: Token) -> GeError:
        """An error at a token."""
        line = self._text.count("\n", 0, token.start) + 1
        column = token.start - self._text.rfind("\n", 0, token.start)
        return GeError(f"line {line}, column {column}: {message}", context={"line": line, "column": column})
