"""Amazon S3, and what speaks its protocol."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import IO, Any

import boto3
from botocore import exceptions
from botocore.config import Config

from xfleet.storage._access import BucketAccess
from xfleet.storage._bucket import TIMEOUT_SECONDS, Bucket, Page
from xfleet.storage._protocol import FileInfo

_ONE_REQUEST_BYTES = 64 << 20
_NOT_IMPLEMENTED = 501
_NO_CREDENTIALS = (
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.CredentialRetrievalError,
    exceptions.ProfileNotFound,
    exceptions.SSOError,
    exceptions.TokenRetrievalError,
)
_BAD_CREDENTIALS = {
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidToken",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
}


class S3Bucket(Bucket):
    deletes_a_request = 1000

    def __init__(self, url: str, access: BucketAccess) -> None:
        super().__init__(url)
        self._access = access

    @cached_property
    def _client(self) -> Any:
        access = self._access
        return boto3.session.Session().client(
            "s3",
            **access.keys(),
            endpoint_url=access.endpoint_url,
            region_name=access.region_name,
            verify=access.verify,
            use_ssl=not access.disable_ssl,
            api_version=access.api_version,
            config=Config(
                retries={"total_max_attempts": 1},  # `Storage` tries again.
                read_timeout=TIMEOUT_SECONDS,
            ),
        )

    def head_object(self, key: str) -> FileInfo:
        try:
            about = self._client.head_object(Bucket=self.name, Key=key)
        except exceptions.ClientError as error:
            # A HEAD has no body to say whether the fault is the object's, the token's or the
            # region's. A GET has.
            if self.status_of(error) in (400, 403):
                self._client.get_object(Bucket=self.name, Key=key)["Body"].close()
            raise
        return self._info({**about, "Key": key, "Size": about["ContentLength"]})

    def list_page(self, prefix: str, most: int, token: str | None) -> Page:
        place = {"ContinuationToken": token} if token else {}
        page = self._client.list_objects_v2(Bucket=self.name, Prefix=prefix, MaxKeys=most, **place)
        return Page([*map(self._info, page.get("Contents", []))], page.get("NextContinuationToken"))

    def get_object(self, key: str, start: int, last: int | None) -> bytes:
        end = "" if last is None else last
        span = {} if (start, last) == (0, None) else {"Range": f"bytes={start}-{end}"}
        data: bytes = self._client.get_object(Bucket=self.name, Key=key, **span)["Body"].read()
        return data

    def put_object(self, key: str, file: IO[bytes], size: int) -> None:
        if size <= _ONE_REQUEST_BYTES:
            self._client.put_object(Bucket=self.name, Key=key, Body=file)
        else:
            self._client.upload_fileobj(file, self.name, key)

    def replace_object(self, key: str, fingerprint: str, data: bytes) -> None:
        etag = fingerprint.partition(":e")[2]
        try:
            self._client.put_object(Bucket=self.name, Key=key, Body=data, IfMatch=f'"{etag}"')
        except exceptions.ClientError as error:
            if self.status_of(error) != _NOT_IMPLEMENTED:  # As by some that only imitate S3.
                raise
            self._client.put_object(Bucket=self.name, Key=key, Body=data)

    def delete_objects(self, keys: Sequence[str]) -> None:
        request = {"Objects": [{"Key": key} for key in keys], "Quiet": True}
        answer = self._client.delete_objects(Bucket=self.name, Delete=request)
        for failure in answer.get("Errors", []):
            status = {"HTTPStatusCode": 403 if failure["Code"] == "AccessDenied" else 500}
            raise exceptions.ClientError({"Error": failure, "ResponseMetadata": status}, "Delete")

    def status_of(self, error: Exception) -> int | None:
        if not isinstance(error, exceptions.ClientError):
            return 401 if isinstance(error, _NO_CREDENTIALS) else None
        if error.response.get("Error", {}).get("Code") in _BAD_CREDENTIALS:
            return 401
        status: int | None = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status

    def _info(self, item: Mapping[str, Any]) -> FileInfo:
        size, etag = item["Size"], item["ETag"].strip('"')
        modified = item["LastModified"].timestamp()
        return FileInfo(f"{self.url}/{item['Key']}", size, modified, f"{size}:e{etag}")
