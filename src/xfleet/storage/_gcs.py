"""Google Cloud Storage."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import IO, Any

import google.auth
from google.api_core import exceptions
from google.auth import credentials, impersonated_credentials
from google.auth import exceptions as auth_exceptions
from google.cloud import storage

from xfleet.storage._access import BucketAccess
from xfleet.storage._bucket import TIMEOUT_SECONDS, Bucket, Page
from xfleet.storage._protocol import FileInfo

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_ONE_TRY: dict[str, Any] = {"retry": None, "timeout": TIMEOUT_SECONDS}  # `Storage` tries again.
_LISTED = "items(name,size,generation,timeCreated),nextPageToken"


class GcsBucket(Bucket):
    deletes_a_request = 100

    def __init__(self, url: str, access: BucketAccess) -> None:
        super().__init__(url)
        self._access = access

    @cached_property
    def _bucket(self) -> Any:
        client = storage.Client(project=None, credentials=_credentials(self._access))
        return client.bucket(self.name)

    def head_object(self, key: str) -> FileInfo | None:
        blob = self._bucket.get_blob(key, **_ONE_TRY)
        return blob and self._info(blob)

    def list_page(self, prefix: str, most: int, token: str | None) -> Page:
        blobs = self._bucket.list_blobs(
            prefix=prefix, page_size=most, page_token=token, fields=_LISTED, **_ONE_TRY
        )
        return Page([*map(self._info, next(blobs.pages))], blobs.next_page_token)

    def get_object(self, key: str, start: int, last: int | None) -> bytes:
        span = {} if (start, last) == (0, None) else {"start": start, "end": last}
        # Raw, or an object with a Content-Encoding would not have the size that is listed.
        data: bytes = self._bucket.blob(key).download_as_bytes(
            raw_download=True, **span, **_ONE_TRY
        )
        return data

    def put_object(self, key: str, file: IO[bytes], size: int) -> None:
        self._bucket.blob(key).upload_from_file(file, size=size, **_ONE_TRY)

    def replace_object(self, key: str, fingerprint: str, data: bytes) -> None:
        generation = int(fingerprint.partition(":g")[2])
        self._bucket.blob(key).upload_from_string(data, if_generation_match=generation, **_ONE_TRY)

    def delete_objects(self, keys: Sequence[str]) -> None:
        with self._bucket.client.batch() if len(keys) > 1 else nullcontext():
            self._bucket.delete_blobs(keys, **_ONE_TRY)

    def status_of(self, error: Exception) -> int | None:
        if isinstance(error, auth_exceptions.GoogleAuthError):
            is_passing = isinstance(error, auth_exceptions.TransportError) or error.retryable
            return None if is_passing else 401
        return error.code if isinstance(error, exceptions.GoogleAPICallError) else None

    def _info(self, blob: Any) -> FileInfo:
        # Unlike `updated`, these stay as they are when the storage class changes.
        created, fingerprint = blob.time_created.timestamp(), f"{blob.size}:g{blob.generation}"
        return FileInfo(f"{self.url}/{blob.name}", blob.size, created, fingerprint)


def _credentials(access: BucketAccess) -> Any:
    if access.no_auth or os.environ.get("STORAGE_EMULATOR_HOST"):
        return credentials.AnonymousCredentials()
    try:
        found, _ = google.auth.default(scopes=_SCOPES)
    except auth_exceptions.DefaultCredentialsError:
        return credentials.AnonymousCredentials()  # The bucket may be public.
    if not access.impersonate_service_account:
        return found
    *delegates, target = access.impersonate_service_account.split(",")
    return impersonated_credentials.Credentials(found, target, _SCOPES, delegates)
