"""Mends the clients behind Beam's file systems, where they are not fit for many small calls."""

import copy
import functools
import os
from typing import Any

from apache_beam.internal.gcp import auth


def prepare_client(url: str) -> None:
    if url.startswith("s3:"):
        _mend_s3()
    elif url.startswith("gs:") and os.environ.get("STORAGE_EMULATOR_HOST"):
        go_without_google_credentials()


def go_without_google_credentials() -> None:
    """Beam's file system heeds neither --no_auth nor an emulator, and searches for 20 s."""
    auth._Credentials._credentials_init = True


@functools.cache
def _mend_s3() -> None:
    from apache_beam.io.aws import s3io

    if not s3io.BOTO3_INSTALLED:
        return
    make, latest = s3io.boto3_client.Client, [(None, None)]

    def reuse(options: Any) -> Any:
        """Beam makes a client for each call, which takes longer than the call."""
        made_for, shared = latest[0]
        if made_for is not options:
            latest[0] = _, shared = options, make(options=options)
        client: Any = copy.copy(shared)  # Boto's client is safe to share; Beam's wrapper is not.
        client.list = functools.partial(list_once, client.list)
        return client

    def list_once(list_objects: Any, request: Any) -> Any:
        """Beam would go on for hours after an error with no status, such as no credentials."""
        try:
            return list_objects(request)
        except s3io.messages.S3ClientError as error:
            error.code = error.code or 400
            raise

    s3io.boto3_client.Client = reuse
