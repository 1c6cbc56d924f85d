"""The key of a scene, from its name. The key decides the scene's part, so a frame and its shards need the same."""

import re
import unicodedata

_STRUCTURE = re.compile(r"[%.\\\x00-\x1f\udc80-\udcff]|^/|/$|/(?=/)|_(?=_MACOSX)")


def make_key(name: str) -> str:
    """A name as a key. What a tar or a WebDataset reader would take for structure is escaped as in a URL."""
    return _STRUCTURE.sub(lambda match: f"%{ord(match[0]) & 255:02X}", unicodedata.normalize("NFC", name))
