"""Breaks lines that are too long: inside brackets, and at the loosest operator."""

from __future__ import annotations

import ast
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate

COLUMNS = 100
_STEP = "    "
_LEAST_ROOM = 30  # for text, however deep its indentation
# From the loosest to the tightest. A line breaks after a comma, and before any of the others.
_DELIMITERS = (
    *({","}, {"for"}, {"if", "else"}, {"or"}, {"and"}, {"<", "<=", ">", ">=", "==", "!="}),
    *({"|"}, {"^"}, {"&"}, {"+", "-"}, {"*", "/", "//", "%", "@"}),
)
_ASSIGNMENTS = {f" {sign}=" for sign in ("", "+", "-", "*", "/", "//", "%", "@", "**", *"&|^")}
_NESTING = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)
_BEFORE_A_VALUE = "return", "if", "elif", "while"


@dataclass
class _Part:
    """A token, or a pair of brackets with all that they hold. Its text has the space before it."""

    text: str
    inside: list[_Part] = field(default_factory=list)


def wrapped(line: str) -> list[str]:
    """Return the lines for one statement or comment."""
    if len(line) <= COLUMNS:
        return [line]
    text = line.lstrip()
    indent = line.removesuffix(text)
    if text.startswith("#"):
        return list(_comment(text, indent))
    return min(_layouts(_parse(text), indent), key=_badness)


def _comment(text: str, indent: str) -> Iterator[str]:
    """Break a quoted statement in the later half of the line, inside as few brackets as can be."""
    room = max(COLUMNS - len(indent), _LEAST_ROOM)
    while len(text) > room:
        depths = list(accumulate(_NESTING.get(letter, 0) for letter in text[: room + 1]))
        spaces = [k for k in range(room // 2, room + 1) if text[k] == " "]
        cut = min(spaces, key=lambda k: (depths[k], text[k + 1] not in "+-", -k), default=room)
        yield indent + text[:cut]
        text = f"#     {text[cut:].lstrip()}"
    yield indent + text


def _badness(lines: list[str]) -> tuple[int, int]:
    return sum(max(len(line) - COLUMNS, 0) for line in lines), len(lines)


def _parse(text: str) -> list[_Part]:
    levels: list[list[_Part]] = [[]]
    start = formatted = 0
    for token in tokenize.generate_tokens(iter([text, ""]).__next__):
        kind = tokenize.tok_name[token.type]  # since Python 3.12 an f-string is several tokens
        formatted += {"FSTRING_START": 1, "FSTRING_END": -1}.get(kind, 0)
        if formatted or not token.string.strip():
            continue
        part, start = _Part(text[start : token.end[1]]), token.end[1]
        if kind == "OP" and token.string in "([{":
            levels.append([part])
        elif kind == "OP" and token.string in ")]}":
            held = levels.pop()
            levels[-1].append(_Part(_text(held) + part.text, held[1:]))
        else:
            levels[-1].append(part)
    return levels[0]


def _text(parts: list[_Part]) -> str:
    return "".join(part.text for part in parts)


def _line(parts: list[_Part], indent: str) -> str:
    return indent + _text(parts).lstrip()


def _bracketed(parts: list[_Part]) -> _Part:
    text = _text(parts)
    return _Part(f"{' ' if text[0] == ' ' else ''}({text.lstrip()})", parts)


def _layouts(parts: list[_Part], indent: str) -> Iterator[list[str]]:
    """Yield the ways to break a statement. Its target and its value may be given brackets."""
    texts = [part.text for part in parts]
    end = len(parts) - 1 if texts[-1] == ":" else len(parts)
    first = 0
    start = max((k + 1 for k, text in enumerate(texts) if text in _ASSIGNMENTS), default=0)
    if texts[0] == "for":
        first, start = 1, texts.index(" in") + 1
    elif texts[0] == "from":
        start = texts.index(" import") + 1
    elif texts[0] in _BEFORE_A_VALUE:
        start = 1
    value = parts[start:end]
    is_loose = len(_delimited(value)) > 1
    enclosed = [*parts[:start], _bracketed(value), *parts[end:]]
    if start and is_loose:
        yield _opened(enclosed, indent, start)
    ends_long = len(_delimited(value)) == 2 and len(_text(value[:-1])) < len(value[-1].text)
    if not (start and is_loose) or ends_long:
        yield _opened(parts, indent)
    if start and not is_loose:
        yield _opened(enclosed, indent, start)
    if "," in texts[first:start] and texts.count(" =") < 2:
        rest = (enclosed if is_loose else parts)[start - 1 :]
        yield _opened([*parts[:first], _bracketed(parts[first : start - 1]), *rest], indent, first)


def _opened(parts: list[_Part], indent: str, at: int | None = None) -> list[str]:
    """Put on lines of its own what one pair of brackets holds: by default, the last long pair."""
    if len(line := _line(parts, indent)) <= COLUMNS:
        return [line]
    if at is None:
        pairs = [k for k, part in enumerate(parts) if part.inside]
        near = [k for k in pairs if len(_line(parts[:k], indent)) < COLUMNS - 1] or pairs[:1]
        if not near:
            return [line]
        longest = max(len(parts[k].text) for k in near)
        at = max(k for k in near if 3 * len(parts[k].text) >= 2 * longest or k == len(parts) - 1)
    pair = parts[at]
    opening = pair.text[: len(pair.text) - len(pair.text.lstrip()) + 1]
    head, tail = [*parts[:at], _Part(opening)], [_Part(pair.text[-1]), *parts[at + 1 :]]
    while len(pair.inside) == 1 and pair.inside[0].inside:  # as in `saved.append((`
        (pair,) = pair.inside
        head, tail = [*head, _Part(pair.text.lstrip()[0])], [_Part(pair.text[-1]), *tail]
    return [*_opened(head, indent), *_filled(pair.inside, indent + _STEP), *_opened(tail, indent)]


def _filled(parts: list[_Part], indent: str) -> list[str]:
    """Lay out what is inside brackets. The entries of a dict get a line each."""
    if len(line := _line(parts, indent)) <= COLUMNS:
        return [line]
    if len(runs := _delimited(parts)) == 1:
        return _split_string(parts, indent) or _opened(parts, indent)
    is_dict = any(part.text == ":" for part in parts)
    rows = runs[:1]
    for run in runs[1:]:
        if is_dict or len(_line(rows[-1] + run, indent)) > COLUMNS:
            rows.append(run)
        else:
            rows[-1] = rows[-1] + run
    return [line for row in rows for line in _filled(row, indent)]


def _delimited(parts: list[_Part]) -> list[list[_Part]]:
    """Split at the loosest delimiter that there is. A binary operator has a space on each side."""
    for signs in _DELIMITERS:
        cuts = [
            k + 1 if part.text == "," else k
            for k, (part, after) in enumerate(zip(parts, parts[1:]))
            if k and part.text.strip() in signs and after.text.startswith(" ")
        ]
        if cuts:
            return [parts[start:end] for start, end in zip([0, *cuts], [*cuts, len(parts)])]
    return [parts]


def _split_string(parts: list[_Part], indent: str) -> list[str]:
    """Write a long string as several, which Python joins again."""
    text = parts[0].text.strip()
    if text[0] not in "'\"f" or text[-1] not in "'\"" or _text(parts[1:]) not in ("", ","):
        return []
    node = ast.parse(text, mode="eval").body
    words: list[ast.expr] = []
    for each in node.values if isinstance(node, ast.JoinedStr) else [node]:
        if isinstance(each, ast.Constant):
            *spaced, last = str(each.value).split(" ")
            words += map(ast.Constant, [*(f"{word} " for word in spaced), last])
        else:
            words.append(each)
    rows: list[list[ast.expr]] = [[]]
    for word in words:
        if rows[-1] and len(indent + _string([*rows[-1], word])) >= COLUMNS:
            rows.append([])
        rows[-1].append(word)
    lines = [indent + _string(row) for row in rows]
    return [*lines[:-1], lines[-1] + _text(parts[1:])]


def _string(words: list[ast.expr]) -> str:
    texts = [str(word.value) for word in words if isinstance(word, ast.Constant)]
    return repr("".join(texts)) if len(texts) == len(words) else ast.unparse(ast.JoinedStr(words))
