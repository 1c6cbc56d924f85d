"""Models and checkpoints of format 1, as records of format 2. They give the same likelihoods."""

from typing import Any

from torch import Tensor
from torch.nn.functional import interpolate

from lcm.discovery.search import PLAN
from lcm.perception.sprites import migration as sprites
from lcm.scm.constants import BINS

Record = dict[str, Any]
_WIDEN = 15  # The place of that phase in the search of format 1.


def model(old: Record) -> Record:
    """The record of `model.safetensors`."""
    data, structural = dict(old["data"]), old["structural"]
    for axis in ("attributes", "scene_attributes"):
        data[axis] = [{"name": each["name"], "categories": each["words"]} for each in data[axis]]
    if structural is not None:
        structural = structural | {"expansion": structural["coding"], "structure": _structure(structural["structure"])}
    encoder = sprites.from_format_1(old["vision"], len(data["attributes"]), len(data["scene_attributes"]))
    return old | {"format": 2, "data": data, "encoder": encoder, "structural": structural}


def checkpoint(old: Record) -> Record:
    """The record of a checkpoint."""
    if (estimate := old["state"]["position"]) is not None:
        unsettled = {"test" if phase == "judge" else phase for phase in estimate["unsettled"]}
        # The plans share their first 3 phases, and the 3 from `widen` on. The rounds between them start again.
        phase = (
            min(estimate["phase"], 3)
            if estimate["phase"] < _WIDEN
            else PLAN.index("widen") + estimate["phase"] - _WIDEN
        )
        estimate = estimate | {"structure": _structure(estimate["structure"]), "tests": estimate["verdicts"]}
        estimate |= {"phase": phase, "settled": set(PLAN) - unsettled}
    state = old["state"] | {"estimate": estimate}
    if state["stage"] == 1:  # `relax` trained splines, which its networks cannot take over, so it starts again.
        state |= {"stage_step": 0, "optimiser": {}}
    return {"format": 2, "model": model(old["model"]), "state": state}


def _structure(old: Record) -> Record:
    def equations(listed: list[Record]) -> list[Record]:
        return [
            each
            | {"mechanism": {"columns": each["columns"], "weights": each["weights"]}}
            | {"log_heights": _finer(each["log_heights"])}
            for each in listed
        ]

    relations = [each | {"equations": equations(each["equations"])} for each in old["relations"]]
    return {"base": equations(old["roots"]), "relations": relations}


def _finer(log_heights: Tensor) -> Tensor:
    """The same piecewise linear histogram, on today's nodes, which include the 65 of format 1."""
    return interpolate(log_heights.exp()[None], BINS + 1, mode="linear", align_corners=True)[0].log()
