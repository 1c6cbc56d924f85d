"""Files and folders on a web server, to read. A folder is a page of links, as servers write for their directories."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import fsspec

from lcm.errors import InputError

_THREADS = 16


class WebSite(fsspec.AbstractFileSystem):
    """fsspec's own HTTP filesystem takes a folder's page for a file, and lists links without their sizes."""

    protocol = ("http", "https")

    def __init__(self) -> None:
        super().__init__()
        self._http = fsspec.filesystem("http", simple_links=False)

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.rstrip("/")

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        info = self._http.info(path)
        if info.get("mimetype") == "text/html" and not path.lower().endswith((".html", ".htm")):
            return {"name": path, "size": 0, "type": "directory"}
        return info if info["size"] is not None else info | {"size": len(self._http.cat_file(path))}

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        """Links that sort the page, or that lead anywhere but one level down, are no entries."""
        names = {link.removeprefix(f"{path}/").removeprefix("./").rstrip("/") for link in self._http.ls(path, False)}
        urls = [f"{path}/{name}" for name in sorted(names) if name.strip(".") and not set(name) & set("/?#:")]
        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(self._entry, urls)) if detail else urls

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        try:
            return self._http.cat_file(path, start=start, end=end)
        except ValueError:  # The server does not heed ranges.
            return self._http.cat_file(path)[start:end]

    def pipe_file(self, path: str, *_: Any, **__: Any) -> None:
        raise InputError(f"{path}: a web server can only be read")

    def _entry(self, url: str) -> dict[str, Any]:
        """A broken link is listed as empty, as on a disk. Left out, it would be a shard that is silently missing."""
        try:
            return self.info(url)
        except FileNotFoundError:
            return {"name": url, "size": 0, "type": "file"}
