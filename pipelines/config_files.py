"""Settings as people write them: in YAML, JSON or TOML files, and as the values of flags."""

import json
import re
import tomllib
from typing import Any

import yaml

from lcm.errors import InputError
from lcm.overrides import FORMAT
from pipelines import storage
from pipelines.settings import Settings, override

MAX_BYTES = 1 << 20


class _Loader(yaml.SafeLoader):
    """Reads scalars as YAML 1.2 does: `1e-3` is a number, `010` is ten, and an attribute may be called `no`."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def scan_to_next_token(self) -> None:
        """PyYAML refuses tabs even where they are not indentation."""
        super().scan_to_next_token()
        while self.peek() == "\t" and (self.column > 0 or self.flow_level):
            self.forward()
            super().scan_to_next_token()

    def fetch_alias(self) -> None:
        """A few lines of nested aliases would stand for gigabytes."""
        raise InputError("YAML aliases are not read; put text that starts with * in quotes")


def _unique(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in pairs:
        if str(key) in mapping:
            raise InputError(f"{key} is set twice")
        mapping[str(key)] = value
    return mapping


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+",
    "float": r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None)
_Loader.add_constructor("tag:yaml.org,2002:int", lambda loader, node: int(node.value))
_Loader.add_constructor("tag:yaml.org,2002:map", lambda loader, node: _unique(loader.construct_pairs(node, deep=True)))


def parse_value(text: str) -> Any:
    """The value of a flag: a number, a word, `null`, `[a, list]` or `{a: mapping}`."""
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, InputError):
        return text


def apply_file(settings: Settings, url: str) -> Settings:
    """`settings` with those of the file at `url` laid over them."""
    content = storage.read(url)
    try:
        return override(settings, _parse(content, url.lower().rpartition(".")[2]))
    except yaml.MarkedYAMLError as error:
        line = f", at or just above line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{url}{line}: {error.problem}; YAML is `name: value`, indented with spaces") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{url}: not valid JSON: {error}") from None
    except (UnicodeError, yaml.reader.ReaderError):
        raise InputError(f"{url}: not text in UTF-8") from None
    except (InputError, ValueError, RecursionError) as error:
        raise InputError(f"{url}: {error}") from None


def _parse(content: bytes, suffix: str) -> dict[str, Any]:
    if len(content) > MAX_BYTES:
        raise InputError("a file of settings holds at most 1 MiB")
    if suffix == "json":
        tree = json.loads(content, object_pairs_hook=_unique)
    elif suffix == "toml":
        tree = tomllib.loads(content.decode("utf-8-sig"))
    else:
        documents = [document for document in yaml.load_all(content, _Loader) if document is not None]
        if len(documents) > 1:
            raise InputError("holds several YAML documents; give each its own --config")
        tree = documents[0] if documents else {}
    if not isinstance(tree, dict):
        raise InputError("expected lines of `name: value`")
    if (version := tree.pop("format", FORMAT)) != FORMAT:
        raise InputError(f"has format {version}, and this version of lcm reads format {FORMAT}")
    return tree
