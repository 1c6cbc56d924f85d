"""An s3fs filesystem that waits out an outage and never creates a bucket."""

import asyncio
import os
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import Any

import s3fs
from botocore import exceptions
from fsspec.asyn import sync, sync_wrapper
from s3fs.core import S3_RETRYABLE_ERRORS

from lcm.errors import InputError

PATIENCE = 120.0
"""Seconds for which a request is repeated."""

_PROBE_SECONDS = 6
_BUSY_STATUSES = {408, 429, 500, 502, 503, 504}
_CHECKSUMS = ("request_checksum_calculation", "response_checksum_validation")
"""By default botocore sends CRC32 headers, which GCS, Ceph and B2 reject."""


class Unreachable(ConnectionError):
    """The server stayed away for longer than `PATIENCE`."""


class PatientS3(s3fs.S3FileSystem):
    """Credentials come from the environment alone, because the filesystem is pickled to workers and into files."""

    retries = 1
    connect_timeout = 5
    read_timeout = 30

    def __init__(self, **options: Any) -> None:
        config: dict[str, Any] = {"retries": {"total_max_attempts": 1}}
        config |= {name: "when_required" for name in _CHECKSUMS if f"AWS_{name.upper()}" not in os.environ}
        options["config_kwargs"] = config | (options.get("config_kwargs") or {})
        super().__init__(**options | {"use_listings_cache": False})

    async def _call_s3(self, method: str, *args: Any, **kwargs: Any) -> Any:
        call = super()._call_s3
        return await _insist(lambda: call(method, *args, **kwargs))

    async def _cat_file(self, path: str, version_id: Any = None, start: Any = None, end: Any = None, **_: Any) -> bytes:
        span = {} if start is None and end is None else {"Range": await self._process_limits(path, start, end)}
        return (await self._fetch(path, **span))[0]

    async def _mkdir(self, path: str, *_: Any, **__: Any) -> None:
        """S3 has no folders, and s3fs would create the bucket."""

    # s3fs binds these two to its own coroutines, not to the overriding ones.
    call_s3 = sync_wrapper(_call_s3)
    mkdir = sync_wrapper(_mkdir)

    def fetch(self, path: str, **conditions: str) -> tuple[bytes, str]:
        """An object's bytes and their ETag, from one request."""
        return sync(self.loop, self._fetch, path, **conditions)

    def put_if(self, path: str, data: bytes, **condition: str) -> bool:
        bucket, key, _ = self.split_path(path)
        writer = {"writer": secrets.token_hex(16)}
        try:
            self.call_s3("put_object", Bucket=bucket, Key=key, Body=data, Metadata=writer, **condition)
        except OSError as error:
            if _status(error) not in (409, 412) and _code(error) != "NoSuchKey":
                raise
            # A request that took effect but whose answer was lost is repeated, and then conflicts with itself.
            try:
                found = self.call_s3("head_object", Bucket=bucket, Key=key)["Metadata"]
            except FileNotFoundError:
                return False
            return writer["writer"] in found.values()
        return True

    def probe(self, path: str) -> None:
        """Make one impatient request, and explain its failure."""
        bucket, key, _ = self.split_path(path)
        request = {"Bucket": bucket, "Prefix": f"{key}/" if key else "", "MaxKeys": 1}
        call = super()._call_s3
        try:
            sync(self.loop, _insist, lambda: call("list_objects_v2", **request), 1.5, timeout=_PROBE_SECONDS)
        except (Unreachable, TimeoutError):
            raise InputError(f"s3://{path}: the S3 server does not answer; check AWS_ENDPOINT_URL") from None
        except (FileNotFoundError, exceptions.ParamValidationError):
            raise InputError(f"s3://{path}: there is no bucket named {bucket!r}") from None
        except (OSError, ValueError, exceptions.BotoCoreError) as error:
            raise InputError(f"s3://{path}: S3 refuses access; check the credentials ({error})") from None

    async def _fetch(self, path: str, **conditions: str) -> tuple[bytes, str]:
        bucket, key, _ = self.split_path(path)

        async def attempt() -> tuple[bytes, str]:
            answer = await self._call_s3("get_object", Bucket=bucket, Key=key, **conditions)
            try:
                return await answer["Body"].read(), answer["ETag"]
            finally:
                answer["Body"].close()

        return await _insist(attempt)


async def _insist[T](request: Callable[[], Awaitable[T]], patience: float = PATIENCE) -> T:
    deadline, pause = time.monotonic() + patience, 0.1
    while True:
        try:
            return await request()
        except Exception as error:
            if not _is_transient(error):
                raise
            if time.monotonic() > deadline:
                raise Unreachable(f"S3 did not answer for {patience:.0f} s: {error}") from error
        await asyncio.sleep(pause)
        pause = min(2 * pause, 2.0)


def _is_transient(error: Exception) -> bool:
    if isinstance(error, Unreachable | exceptions.SSLError):
        return False
    broken = isinstance(error, (*S3_RETRYABLE_ERRORS, exceptions.ConnectionError, exceptions.IncompleteReadError))
    return broken or _status(error) in _BUSY_STATUSES or _code(error) == "RequestTimeout"


def _answer(error: Exception) -> dict[str, Any]:
    """s3fs turns the server's answer into an OSError, and keeps the original as its cause."""
    return getattr(error.__cause__, "response", None) or {}


def _status(error: Exception) -> int | None:
    return _answer(error).get("ResponseMetadata", {}).get("HTTPStatusCode")


def _code(error: Exception) -> str | None:
    return _answer(error).get("Error", {}).get("Code")
