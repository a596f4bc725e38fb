"""Posts to a chat's webhook. Its URL is a secret, so no error may hold it."""

import json
import urllib.request
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError, URLError

TIMEOUT_SECONDS = 10


class NotPostedError(Exception):
    pass


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """After a redirect the POST would be a GET, and succeed with nothing posted."""

    def redirect_request(self, *_: Any) -> None:
        return None


def post(url: str, text: str, message_id: str) -> None:
    """The body has only `text`, since Google Chat refuses a field that it does not know."""
    headers = {"Content-Type": "application/json; charset=UTF-8", "Idempotency-Key": message_id}
    try:
        request = urllib.request.Request(url, json.dumps({"text": text}).encode(), headers)
        urllib.request.build_opener(_NoRedirects).open(request, timeout=TIMEOUT_SECONDS).close()
    except HTTPError as error:
        raise NotPostedError(f"the webhook answered with status {error.code}") from None
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, URLError) else error
        raise NotPostedError(f"the webhook was not reached ({type(cause).__name__})") from None
