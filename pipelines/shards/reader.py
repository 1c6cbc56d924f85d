"""Which members of a shard make up each scene."""

import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, get_args

from pipelines.shards.limits import Limits
from pipelines.shards.problems import Damage
from pipelines.shards.tar import GZIP_MAGIC, Archive, Member

Role = Literal["image", "record", "instances", "truth", "mask"]

IMAGE_TYPES = ("png", "jpg", "jpeg", "webp")
_PLAIN_ROLES: dict[str, Role] = {
    **dict.fromkeys(IMAGE_TYPES, "image"),
    **{f"image.{kind}": "image" for kind in (*IMAGE_TYPES, "npy")},
    "json": "record",
    "instances.png": "instances",
    "truth.json": "truth",
    **dict.fromkeys(("mask.png", "mask.npy", "instance_mask.npy", "segmentations.npy"), "mask"),
}
_ROLES = _PLAIN_ROLES | {f"{ending}.gz": role for ending, role in _PLAIN_ROLES.items()}
_DERIVED = re.compile("mask|seg|instance|panoptic|label|annot|depth|disp|flow|normal|target|truth|gt|thumb|preview")
_JSON_SHARE = 16  # Parsed JSON takes about this many times its size.


@dataclass(slots=True)
class Entry:
    """One scene's members."""

    key: str
    members: dict[Role, Member] = field(default_factory=dict)
    doubled: tuple[Role, ...] = ()

    @property
    def is_scene(self) -> bool:
        return "image" in self.members or "record" in self.members

    def add(self, role: Role, member: Member) -> None:
        if self.members.setdefault(role, member) != member:
            self.doubled += (role,)


class Reader:
    """The scenes of an archive, in stored order. `ignored` counts the other members by their ending.

    Knowing every scene takes a pass over the headers, because a scene's members may lie far apart. That pass stops at
    an oversized member of a role in `strict`, which saves inflating it, or after `most` members.
    """

    def __init__(self, archive: Archive, limits: Limits, strict: tuple[Role, ...] = (), most: int | None = None):
        self._archive = archive
        image, text = limits.member_bytes, limits.member_bytes // _JSON_SHARE
        self._largest: dict[Role, int] = dict.fromkeys(get_args(Role), image) | {"record": text, "truth": text}
        self.ignored: Counter[str] = Counter()
        found: dict[str, Entry] = {}
        dotted: list[tuple[str, str, Member]] = []
        for member in islice(archive.members(), most):
            if member.size > image:
                archive.discard(member)
            folder, slash, base = member.name.rpartition("/")
            stem, _, ending = base.partition(".")
            if not stem or "__MACOSX" in folder:
                continue
            key, role = folder + slash + stem, _ROLES.get(ending.lower())
            if role is None:
                dotted.append((key, ending, member))
                continue
            if role in strict and member.size > self._largest[role]:
                raise self._too_large(role, member)
            (found.get(key) or found.setdefault(key, Entry(key))).add(role, member)
        self._add_dotted(found, dotted)
        self.entries = sorted((entry for entry in found.values() if entry.is_scene), key=_position)

    def decode[T](self, entry: Entry, role: Role, decoder: Callable[[bytes], T]) -> T | None:
        """None if the scene has no such member."""
        member = entry.members.get(role)
        if member is None:
            return None
        if role in entry.doubled:
            raise Damage(f"it has more than one {role} member, of which {member.name!r} is the first")
        if member.size > self._largest[role]:
            raise self._too_large(role, member)
        try:
            data = self._archive.read(member)
            if data.startswith(GZIP_MAGIC):
                data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(self._largest[role] + 1)
            if len(data) <= self._largest[role]:
                return decoder(data)
        except (Damage, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise Damage(f"{member.name!r}: {error}") from None
        raise self._too_large(role, member)

    def _add_dotted(self, found: dict[str, Entry], dotted: list[tuple[str, str, Member]]) -> None:
        """`a.depth.png` is an extra member if `a` is a scene. Otherwise its key holds a dot, as `img_0.5.png` does.

        In a scene with no other image, `a.input.jpg` is the image, unless its name is that of a mask or the like.
        """
        scenes = {key for key, entry in found.items() if entry.is_scene}
        imageless = {key for key in scenes if "image" not in found[key].members}
        for key, ending, member in dotted:
            parts = ending.split(".")
            cut = next((at for at in range(1, len(parts)) if ".".join(parts[at:]).lower() in _ROLES), None)
            if key in imageless and cut and _is_photograph(parts, cut):
                found[key].add("image", member)
            elif cut is None or key in scenes:
                self.ignored[ending.lower()[-40:]] += 1
            else:
                key = ".".join([key, *parts[:cut]])
                found.setdefault(key, Entry(key)).add(_ROLES[".".join(parts[cut:]).lower()], member)

    def _too_large(self, role: Role, member: Member) -> Damage:
        return Damage(f"{member.name!r} is over {self._largest[role] / 2**20:g} MB, set by data.max_member_mb")


def _is_photograph(parts: list[str], cut: int) -> bool:
    return _ROLES[".".join(parts[cut:]).lower()] == "image" and not _DERIVED.search(".".join(parts[:cut]).lower())


def _position(entry: Entry) -> int:
    """Truth has no say in the order."""
    return (entry.members.get("image") or entry.members["record"]).offset
