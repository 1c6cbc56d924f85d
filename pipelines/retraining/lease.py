"""A lock in a file, on local disk or S3, that expires when its holder stops renewing it."""

import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from pydantic import BaseModel

from pipelines import storage


class Locked(Exception):
    """Another job holds the lock, or has taken it over."""


class Claim(BaseModel):
    format: Literal[1] = 1
    token: str
    host: str
    process: int
    expires: float
    """Unix time, by the holder's clock."""

    @property
    def alive(self) -> bool:
        return time.time() < self.expires and (self.host != _host() or _runs(self.process))


class Lease:
    def __init__(self, url: str, seconds: float) -> None:
        self.url, self.seconds = url, seconds
        self._token = secrets.token_hex(16)
        self._writing = threading.Lock()
        self._lost = False

    def acquire(self) -> None:
        stored = storage.read_versioned(self.url)
        if stored is None:
            won = storage.create(self.url, self._claim(self.seconds))
        elif (holder := Claim.model_validate_json(stored.data)).alive:
            raise Locked(
                f"process {holder.process} on {holder.host} is retraining; "
                f"if it has died, its lock expires in {holder.expires - time.time():.0f} s"
            )
        else:
            won = storage.swap(self.url, self._claim(self.seconds), stored.version)
        if not won:
            raise Locked("another job took the lock first")

    def renew(self) -> None:
        """Prove that the lock is still held, and keep it for another term."""
        self._extend(self.seconds)
        self.check()

    def check(self) -> None:
        """Raise `Locked` if the last renewal found the lock in other hands. It costs no request."""
        if self._lost:
            raise Locked("this job's lock expired and another job took over")

    def release(self) -> None:
        """The file stays, since removing it could not be made conditional."""
        self._extend(-time.time())

    def _extend(self, seconds: float) -> None:
        with self._writing:
            stored = storage.read_versioned(self.url)
            self._lost = not (
                stored is not None
                and Claim.model_validate_json(stored.data).token == self._token
                and storage.swap(self.url, self._claim(seconds), stored.version)
            )

    def _claim(self, seconds: float) -> bytes:
        claim = Claim(token=self._token, host=_host(), process=os.getpid(), expires=time.time() + seconds)
        return claim.model_dump_json().encode()


@contextmanager
def hold(url: str, seconds: float) -> Iterator[Lease]:
    """Hold the lock, renewing it in the background, or raise `Locked`."""
    lease, done = Lease(url, seconds), threading.Event()
    lease.acquire()

    def keep() -> None:
        while not done.wait(seconds / 4):
            with suppress(Locked, OSError):  # The holder learns of either at its own next renewal.
                lease.renew()

    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield lease
    finally:
        done.set()
        keeper.join()
        lease.release()


def _host() -> str:
    """Where a process number has one meaning: containers may share a host name."""
    with suppress(OSError):
        return f"{socket.gethostname()}/{os.stat('/proc/self/ns/pid').st_ino}"
    return socket.gethostname()


def _runs(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
