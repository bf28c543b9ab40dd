"""Finding a statement that would end the transaction, in SQL that a handler wrote."""

import re

_TOKEN = re.compile(
    r"""
    (?P<text> --[^\r\n]* | E'(?:\\.|''|[^'\\])*+'? | '[^']*+'? | "[^"]*+"?
            | (?P<tag>\$(?:[^\W\d]\w*+)?\$) .*? (?:(?P=tag)|\Z) )
    | (?P<comment> /\* ) | \w[\w$]*+ | .
    """,
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_MAY_END = re.compile(r"commit|end|abort|rollback", re.IGNORECASE)
_ENDS_TRANSACTION = re.compile(
    r"(?:^|;)\s*+(commit|end|abort|rollback(?!\s+(?:work\s+|transaction\s+)?to\b))\b", re.IGNORECASE
)


def ending_in(text: str) -> str | None:
    """The keyword with which this SQL would end the transaction, such as COMMIT, or None."""
    ending = _MAY_END.search(text) and _ENDS_TRANSACTION.search(code_in(text))
    return ending[1].upper() if ending else None


def code_in(text: str) -> str:
    """The SQL without its strings, quoted names and comments, which Postgres lets nest."""
    code, place = [], 0
    while token := _TOKEN.match(text, place):
        place, depth = token.end(), int(bool(token["comment"]))
        while depth and (mark := _COMMENT_MARK.search(text, place)):
            place, depth = mark.end(), depth + (1 if mark[0] == "/*" else -1)
        if depth:
            break
        code.append(" " if token["text"] or token["comment"] else token[0])
    return "".join(code)
