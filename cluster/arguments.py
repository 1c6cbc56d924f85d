"""The grammar of the command line, and the settings that it yields."""

import argparse
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NoReturn, Protocol

from lcm.errors import InputError
from pipelines.config_files import apply_file, parse_value
from pipelines.importers.options import Options
from pipelines.settings import PRESETS, Settings, override

SHORTHANDS = {"seed": "seed", "supervision": "supervision", "workers": "run.workers", "trials": "tune.trials"}
"""Flags that stand for a setting."""

_DOTTED = re.compile(r"--([\w-]+\.[^=]*)(?:=(.*))?", re.DOTALL)
_TRAINING = frozenset(Settings.model_fields) - {"tune", "retrain"}
_SECTIONS = {
    "demo": _TRAINING,
    "train": _TRAINING,
    "tune": _TRAINING | {"tune"},
    "retrain": _TRAINING | {"retrain"},
    "check": {"data", "supervision"},
    "infer": {"data", "run.device"},
    "evaluate": {"data", "run.device"},
}
"""The settings that each command heeds. A flag for any other is refused; a file may hold them all."""

_DATA = "a folder of shards, one shard, a glob, or a pattern such as train-{000..127}.tar"
_RUN = "a run; a sweep means its best run, and a registry its latest"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def parse(words: Sequence[str]) -> tuple[argparse.Namespace, Settings]:
    """Settings come from the defaults, then the preset, each --config in turn, then the flags."""
    plain, flags = _split_dotted(words)
    parser = build_parser()
    arguments = parser.parse_args(plain or ["--help"])
    for flag, name in SHORTHANDS.items():
        if (value := vars(arguments).pop(f"setting_{flag}", None)) is not None:
            if name in flags:
                raise InputError(f"--{flag} and --{name} are one setting; give only one")
            flags[name] = value
    settings = override(Settings(), PRESETS.get(arguments.preset, {}))
    for url in arguments.config:
        settings = apply_file(settings, url)
    settings = override(settings, {name: parse_value(text) for name, text in flags.items()})
    for name in flags:
        if {name.lower(), name.partition(".")[0].lower()}.isdisjoint(_SECTIONS.get(arguments.command, ())):
            raise InputError(f"--{name} has no effect on `lcm {arguments.command}`")
    return arguments, settings


def heeds_settings(command: str) -> bool:
    return command in _SECTIONS


def _split_dotted(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    plain, flags = [], {}
    remaining = iter(words)
    for word in remaining:
        if not (match := _DOTTED.fullmatch(word)):
            plain.append(word)
            continue
        value = match[2] if match[2] is not None else next(remaining, "--")
        if value.startswith("--"):
            raise InputError(f"--{match[1]} needs a value")
        flags[match[1]] = value
    return plain, flags


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="lcm",
        description="Learn objects, causal graphs and scene graphs from scenes. A URL is a local path or s3://…",
        epilog="Exit status: 0 done, 2 bad input or settings, 1 anything else.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, ray: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
        sub.allow_abbrev = False
        sub.set_defaults(config=[], preset=None, address=None, verbose=False)
        shared = sub.add_argument_group("common options")
        if name in _SECTIONS:
            sub.epilog = "Any setting is a flag too, such as --data.image_size 96. `lcm settings` lists them."
            shared.add_argument("--config", action="append", metavar="FILE", help="YAML, JSON or TOML; repeatable")
        shared.add_argument("--dry-run", action="store_true", help="print the settings and start nothing")
        if ray:
            shared.add_argument("--address", metavar="HOST:PORT", help="a Ray cluster; `local` always embeds Ray")
            shared.add_argument("--verbose", action="store_true", help="show and keep Ray's own logs")
        return sub

    _add_training(command)
    _add_data(command)
    _add_results(command)
    _add_composing(command)
    command("settings", "list every setting with its default", ray=False)
    return parser


def _add_training(command: _Command) -> None:
    demo = command("demo", "generate tabletop scenes, train from their pixels, and write a report")
    demo.add_argument("--out", metavar="URL", help="the run, with the scenes under data/ (default: runs/demo)")
    demo.add_argument("--scenes", type=_positive, default=20_000, metavar="N", help="scenes (default: 20000)")
    train = command("train", "train a model; the same command again resumes")
    tune = command("tune", "sweep β, γ, δ and the Lagrangian schedule")
    retrain = command("retrain", "train on changed data, and publish the model if it is no worse")
    for sub, out in ((train, "RUN"), (tune, "URL"), (retrain, "REGISTRY")):
        sub.add_argument("--data", required=True, metavar="URL", help=_DATA)
        sub.add_argument("--out", required=True, metavar=out, help="the folder to write")
    presets = "gpu: larger batches and more steps; quick: fewer steps, and the demo's default"
    for sub in (demo, train, tune, retrain):
        _add_supervision(sub)
        sub.add_argument("--preset", type=str.lower, choices=PRESETS, help=presets)
        sub.add_argument("--workers", dest="setting_workers", metavar="N", help="the batch is shared among them")
        sub.add_argument("--seed", dest="setting_seed", metavar="S", help="seed of everything random (default: 0)")
    demo.set_defaults(preset="quick")
    tune.add_argument("--trials", dest="setting_trials", metavar="N", help="trials in all")
    rollback = command("rollback", "point a registry at an earlier version", ray=False)
    rollback.add_argument("registry", metavar="REGISTRY")
    rollback.add_argument("--to", metavar="ID", help="the version (default: the one before the latest)")


def _add_data(command: _Command) -> None:
    generate = command("generate", "write shards of a synthetic world, with ground truth")
    generate.add_argument("--world", required=True, metavar="NAME", help="such as tabletop, random or null")
    generate.add_argument("--scenes", required=True, type=_positive, metavar="N")
    generate.add_argument("--world-seed", type=_natural, default=0, metavar="W", help="draws the world (default: 0)")
    generate.add_argument("--seed", type=_natural, default=0, metavar="S", help="draws its scenes (default: 0)")
    generate.add_argument("--split", metavar="NAME", help="one of the world's splits (default: its first)")
    generate.add_argument("--no-images", dest="images", action="store_false", help="write attributes only")
    convert = command("import", "convert a data set to shards")
    convert.add_argument(
        "format", type=str.lower, choices=["clevr", "coco", "voc", "yolo", "tfrecord", "table", "folder"]
    )
    convert.add_argument("source", metavar="SOURCE", help="a file or folder")
    for name, field in Options.model_fields.items():
        text = (field.description or "").replace("%", "%%")
        action = "append" if name == "missing" else "store"
        convert.add_argument(
            f"--{name.replace('_', '-')}", action=action, help=text[:1].lower() + text[1:].removesuffix(".")
        )
    for sub, default in ((generate, 0.01), (convert, 1.0)):
        text = f"share of scenes with images whose attributes, boxes and masks training may see (default: {default:g})"
        sub.add_argument("--annotate", type=_fraction, default=default, metavar="FRACTION", help=text)
        sub.add_argument("--out", required=True, metavar="URL", help="the folder for the shards")
    check = command("check", "read every scene as training would, and list the problems")
    check.add_argument("--data", required=True, metavar="URL", help=_DATA)
    check.add_argument("--json", action="store_true", help="print JSON")
    _add_supervision(check)


def _add_results(command: _Command) -> None:
    infer = command("infer", "write the scene graph of each scene, as Parquet")
    evaluate = command("evaluate", "score a run against whatever truth the data holds")
    report = command("report", "write report.html again", ray=False)
    for sub in (infer, evaluate, report):
        sub.add_argument("run", metavar="RUN", help=_RUN)
    infer.add_argument("--allow-unlike", action="store_true", help="infer even on data unlike the training data")
    for sub in (infer, evaluate):
        sub.add_argument("--data", required=True, metavar="URL", help=_DATA)
    infer.add_argument("--out", required=True, metavar="URL", help="the folder for the Parquet files")
    evaluate.add_argument("--json", action="store_true", help="print the keys of metrics.json")


def _add_composing(command: _Command) -> None:
    sample = command("sample", "draw scenes from a model", ray=False)
    edit = command("edit", "change a scene, and let the effects flow through the graphs", ray=False)
    for sub in (sample, edit):
        sub.add_argument("run", metavar="RUN", help=_RUN)
        sub.add_argument("--out", metavar="URL", help="a folder for JSON and images (default: print JSON)")
    sample.add_argument("--scenes", type=_positive, default=8, metavar="N", help="scenes (default: 8)")
    sample.add_argument("--labels", metavar="A,B", help="the objects of each scene")
    sample.add_argument("--order", metavar="TEXT", help="objects and their relations, such as 'cube on pyramid'")
    sample.add_argument("--seed", type=_natural, default=0, metavar="S", help="draws the scenes (default: 0)")
    edit.add_argument("scene", metavar="SCENE", help="an image, or a .json file in the scene format")
    edit.add_argument("--no-propagate", dest="propagate", action="store_false", help="change only what is named")
    for flag, form, text in (
        ("set", "[N.]NAME=VALUE", "set an attribute of object N, or of the scene"),
        ("add", "LABEL", "add a free object"),
        ("remove", "N", "remove an object"),
        ("reparent", "'N [PREDICATE M]'", "give object N the parent M, or none"),
    ):
        edit.add_argument(
            f"--{flag}", dest="changes", action="append", type=partial(_tagged, flag), metavar=form, help=text
        )


def _tagged(flag: str, text: str) -> tuple[str, str]:
    return flag, text


def _add_supervision(sub: argparse.ArgumentParser) -> None:
    text = "attributes, regions, anchored, labels or none (default: all that the data offers)"
    sub.add_argument("--supervision", dest="setting_supervision", metavar="MODE", help=text)


class _Command(Protocol):
    def __call__(self, name: str, summary: str, *, ray: bool = True) -> argparse.ArgumentParser: ...


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print(f"lcm-train {version('lcm-train')}")
        parser.exit()


def _natural(text: str, least: int = 0) -> int:
    if not text.replace("_", "").isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {least} or more")
    return int(text)


def _positive(text: str) -> int:
    return _natural(text, 1)


def _fraction(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (share := float(text[:-1]) / 100 if text.endswith("%") else float(text)) <= 1:
            return share
    raise argparse.ArgumentTypeError(f"{text!r} is not a fraction from 0 to 1, such as 0.01")
