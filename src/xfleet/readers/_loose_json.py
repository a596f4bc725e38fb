"""Reads the invalid JSON that PyTorch writes. It is slow, so it is for what a real parser refuses.

Kineto pastes names and values between quotes as they are. So text may hold quotes, backslashes and
line breaks, and a value may be `nan`, `inf` or nothing at all.
"""

import json
import re
from contextlib import suppress
from itertools import islice
from typing import Any

_SPACE = re.compile(r"\s*")
_KEY = re.compile(r'"(.{0,500}?)"\s*:', re.DOTALL)
_VALID_TEXT = re.compile(r'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_BARE = re.compile(r'(?:\([^(){}"]*\)|[^,{}\[\]"])*+')
_NUMBER = re.compile(r"-?\d{1,100}(\.\d+)?([eE][-+]?\d{1,2})?")
_LITERALS = {"true": True, "false": False, "null": None}
_MOST_QUOTES_TRIED = 100

# A quote ends its text if what follows makes sense there.
_LAST_MEMBER = r"}\s*(?:[,}\]]|\Z)"
_END_IN_OBJECT = re.compile(rf'"(?=\s*(?:,\s*"[^"\n]{{0,200}}"\s*:|{_LAST_MEMBER}))')
_END_IN_ARRAY = re.compile(r'"(?=\s*(?:,|\]\s*(?:[,}\]]|\Z)))')
# Names may be source code, so only the keys of an event can be trusted to follow one.
_END_OF_NAME = re.compile(
    rf'"(?=\s*(?:,\s*"(?:ph|cat|pid|tid|ts|dur|args|id|s|bp)"\s*:|{_LAST_MEMBER}))'
)

_LOST = object()


class LooseJson:
    """A cursor in some text. Its methods raise ValueError where no sense can be made of that."""

    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self.lost_values = 0
        """How many were left out of their objects, or are None in their arrays."""

    @property
    def rest(self) -> str:
        """What has not been read."""
        return self._text[self._at :]

    def value(self) -> Any:
        """The next one, or None if it is lost."""
        return None if (value := self._value(_END_IN_OBJECT)) is _LOST else value

    def events(self) -> list[Any]:
        """An array of trace events. Their times stay text, since a float would round them."""
        self._expect("[")
        events = []
        while not self._take("]"):
            self._expect("{")
            events.append(self._members(is_event=True))
            self._separator("]")
        return events

    def _value(self, end_of_text: re.Pattern[str]) -> Any:
        if self._take("{"):
            return self._members(is_event=False)
        if self._take("["):
            return self._items()
        if self._text.startswith('"', self._at):
            return self._quoted(end_of_text)
        bare = self._bare()
        if bare in _LITERALS:
            return _LITERALS[bare]
        if number := _NUMBER.fullmatch(bare):
            return float(bare) if any(number.groups()) else int(bare)
        self.lost_values += 1
        return _LOST

    def _members(self, *, is_event: bool) -> dict[str, Any]:
        members = {}
        while not self._take("}"):
            key = self._match(_KEY)[1]
            self._match(_SPACE)
            if is_event and key in ("ts", "dur") and not self._text.startswith('"', self._at):
                members[key] = self._bare()
            else:
                value = self._value(_END_OF_NAME if is_event and key == "name" else _END_IN_OBJECT)
                if is_event and key == "args" and not isinstance(value, dict):
                    self.lost_values += bool(value) and value is not _LOST
                elif value is not _LOST:
                    members[key] = value
                elif is_event and key in ("ph", "name"):
                    raise ValueError("the event cannot be parsed")
            self._separator("}")
        return members

    def _items(self) -> list[Any]:
        items = []
        while not self._take("]"):
            items.append(None if (item := self._value(_END_IN_ARRAY)) is _LOST else item)
            self._separator("]")
        return items

    def _quoted(self, end_of_text: re.Pattern[str]) -> str:
        text, start = self._text, self._at + 1
        valid = _VALID_TEXT.match(text, self._at)
        if valid and end_of_text.match(text, valid.end() - 1):
            self._at = valid.end()
            with suppress(ValueError):  # Else its backslashes are its own, as in a Windows path.
                return str(json.loads(valid[0], strict=False).encode(errors="replace").decode())
            return valid[0][1:-1]
        if not (first := end_of_text.search(text, start)):
            raise ValueError("a string is not closed")
        # Text that holds a dict has quotes that look like its end, but only inside its braces.
        ends = islice(end_of_text.finditer(text, first.start()), _MOST_QUOTES_TRIED)
        end = next((e for e in ends if _is_balanced(text[start : e.start()])), first)
        if '"ph":' in text[start : end.start()]:  # That would take in another event.
            end = first
        self._at = end.end()
        return text[start : end.start()]

    def _bare(self) -> str:
        return self._match(_BARE)[0].strip()

    def _separator(self, closing: str) -> None:
        if not self._take(",") and not self._text.startswith(closing, self._at):
            raise ValueError(f"expected a comma or {closing}")

    def _expect(self, mark: str) -> None:
        if not self._take(mark):
            raise ValueError(f"expected {mark}")

    def _take(self, mark: str) -> bool:
        self._match(_SPACE)
        is_there = self._text.startswith(mark, self._at)
        self._at += is_there
        return is_there

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if not (found := pattern.match(self._text, self._at)):
            raise ValueError(f"expected {pattern.pattern}")
        self._at = found.end()
        return found


def value_of(key: str, text: bytes) -> Any:
    """That of the first such key in a piece of a document. None if it has none that can be read."""
    if not (found := re.search(rb'"%b"\s*:\s*' % key.encode(), text)):
        return None
    rest = text[found.end() :].decode(errors="replace")
    with suppress(ValueError, RecursionError):
        return json.JSONDecoder().raw_decode(rest)[0]
    with suppress(ValueError, RecursionError):
        return LooseJson(rest).value()
    return None


def _is_balanced(text: str) -> bool:
    return text.count("{") == text.count("}") and text.count("[") == text.count("]")
