"""Posts to a chat's webhook. Its URL is a secret, so no error may hold it."""

import html
import json
import re
import time
import urllib.request
from collections.abc import Callable, Sequence
from email.message import Message
from http.client import HTTPException
from importlib.metadata import version
from typing import Any, NamedTuple
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit

from xfleet import UsageError
from xfleet.report._text import shown

TIMEOUT_SECONDS = 10
_FIRST_PAUSE_SECONDS = 2
_LONGEST_PAUSE_SECONDS = 600
_LONGEST_RETRY_AFTER_SECONDS = 24 * 3600
_LONGEST_LINE = 400
_ROOM_FOR_THE_END = 100  # The id, and a line on what was left out.
# Whatever could begin a mention, a link or markup, in any of the chats.
_ACTIVE = re.compile(r"[@<\]]")


class NotPostedError(Exception):
    """The message may be taken later."""


class RefusedError(NotPostedError):
    """Sending the same message again will not help."""


def _inert(text: str) -> str:
    return _ACTIVE.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)


def _for_slack(text: str) -> str:
    return _inert(html.escape(text, quote=False))


def _as_text(text: str) -> dict[str, Any]:
    return {"text": text}  # And no more, since Google Chat refuses a field that it does not know.


def _as_content(text: str) -> dict[str, Any]:
    return {"content": text, "allowed_mentions": {"parse": []}}


def _as_card(text: str) -> dict[str, Any]:
    """A workflow of Teams takes any JSON, but posts only Adaptive Cards."""
    body = [{"type": "TextBlock", "text": line, "wrap": True} for line in text.splitlines()]
    card = {"type": "AdaptiveCard", "version": "1.2", "body": body}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


class _Chat(NamedTuple):
    name: str
    hosts: str  # A pattern for those of its web pages and its webhooks.
    webhook: str  # A pattern for a webhook's host and path.
    body: Callable[[str], dict[str, Any]] = _as_text
    most_letters: int = 4000
    escape: Callable[[str], str] = _inert


_DISCORD_PATH = r"/api(/v\d+)?/webhooks/\d+/[^/]+"
_TEAMS = r"teams\.cloud\.microsoft|(teams\.microsoft|office|logic\.azure|powerplatform)\.com"
_SLACK = _Chat("Slack", r"slack\.com", r"^hooks\.slack\.com/", escape=_for_slack)
_CHATS = [
    _SLACK,
    _Chat("Discord, in Slack's format", "", rf"{_DISCORD_PATH}/slack$", most_letters=2000),
    _Chat("Discord", r"discord(app)?\.(com|gg)", rf"{_DISCORD_PATH}/?$", _as_content, 2000),
    _Chat("Google Chat", r"(chat|mail)\.google(apis)?\.com", r"/v1/spaces/[^/]+/messages$"),
    _Chat("Teams", _TEAMS, r"/triggers/[^/]+/paths/invoke/?$|/webhookb2/", _as_card),
]


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """After a redirect the POST would be a GET, and succeed with nothing posted."""

    def redirect_request(self, *_: Any) -> None:
        return None


class Webhook:
    """Speaks its chat's format, and backs off after a failure. An unknown chat gets Slack's."""

    def __init__(self, url: str) -> None:
        """Raises UsageError for an address of a known chat that is no webhook."""
        self._url, self._chat = url, _chat_at(url)
        self._failures, self._next_try = 0, 0.0
        self.refused: set[str] = set()  # For the caller to note what it need not offer again.

    @property
    def is_resting(self) -> bool:
        return time.monotonic() < self._next_try

    def post(self, title: str, lines: Sequence[str], message_id: str) -> None:
        """As many of the lines as the chat takes. Raises NotPostedError."""
        body = json.dumps(self._chat.body(self._text(title, lines, message_id))).encode()
        headers = {
            "Content-Type": "application/json; charset=UTF-8",
            "Idempotency-Key": message_id,
            "User-Agent": f"xfleet/{version('xfleet')}",  # Discord turns Python's own away.
        }
        try:
            request = urllib.request.Request(self._url, body, headers)
            urllib.request.build_opener(_NoRedirects).open(request, timeout=TIMEOUT_SECONDS).close()
        except HTTPError as error:
            problem = f"the webhook answered with status {error.code}"
            if error.code < 500 and error.code not in (408, 429):
                raise RefusedError(problem) from None
            self._back_off(_retry_after(error.headers))
            raise NotPostedError(problem) from None
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            self._back_off(0)
            raise NotPostedError(f"the webhook was not reached ({type(cause).__name__})") from None
        self._failures = 0

    def _back_off(self, least_seconds: float) -> None:
        pause = min(_FIRST_PAUSE_SECONDS * 2**self._failures, _LONGEST_PAUSE_SECONDS)
        self._failures += 1
        self._next_try = time.monotonic() + max(pause, least_seconds)

    def _text(self, title: str, lines: Sequence[str], message_id: str) -> str:
        kept = [f"xfleet: {self._plain(title)}", *(f"• {self._plain(line)}" for line in lines)]
        while len("\n".join(kept)) > self._chat.most_letters - _ROOM_FOR_THE_END:
            kept.pop()
        if more := len(lines) + 1 - len(kept):
            kept.append(f"• and {more} more: see xfleet explain")
        return "\n".join([*kept, f"id {message_id}"])

    def _plain(self, text: str) -> str:
        """So that a name in a profile cannot make a link, or call everyone in the room."""
        text = self._chat.escape(shown(text))
        return text if len(text) <= _LONGEST_LINE else f"{text[: _LONGEST_LINE - 1]}…"


def _chat_at(url: str) -> _Chat:
    try:
        host, path = urlsplit(url).hostname or "", urlsplit(url).path
    except ValueError:
        raise UsageError("the webhook to notify is no valid URL") from None
    for chat in _CHATS:
        if re.search(chat.webhook, host + path):
            return chat
    for chat in _CHATS:
        if chat.hosts and re.fullmatch(rf"(.+\.)?({chat.hosts})", host):
            raise UsageError(f"the URL to notify is of {chat.name}, but is not one of its webhooks")
    return _SLACK


def _retry_after(headers: Message) -> float:
    """It is a number of seconds, or a date."""
    value = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"\d+(\.\d*)?", value):
        return min(float(value), _LONGEST_RETRY_AFTER_SECONDS)
    from werkzeug.http import parse_date  # Every job imports this module, and few get here.

    date = parse_date(value)
    return min(date.timestamp() - time.time(), _LONGEST_RETRY_AFTER_SECONDS) if date else 0
