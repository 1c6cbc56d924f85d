"""Training and inference on a pretended GPU, which computes on the CPU but keeps a GPU's rules."""

import traceback
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from benchmarks.drawing import draw, scenes_of, schema_of
from lcm.composing.editing import Add, Set
from lcm.data.sources import MemorySource
from lcm.model import Model
from lcm.settings import Recipe
from lcm.training import Trainer
from lcm.worlds.catalogue import make_world

GPU = torch.device("cuda")
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "_group_tensors_by_device_and_dtype"}
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "new_tensor"}
SIZED_BY_VALUES = {"nonzero", "unique", "bincount", "repeat_interleave", "masked_select"}
BRIEF = {"relax_steps": 3, "joint_steps": 3}


def on_gpu(value):
    return getattr(value, "pretended", False) if isinstance(value, torch.Tensor) else False


def flat(values):
    return [leaf for each in values for leaf in (flat(each) if isinstance(each, tuple | list) else [each])]


def names_gpu(value):
    return isinstance(value, torch.device | str) and str(value) == "cuda"


def place(name):
    frames = (each for each in traceback.walk_stack(None) if "site-packages" not in each[0].f_code.co_filename)
    frame, line = next(each for each in frames if each[0].f_code.co_name not in ("place", "__torch_function__"))
    return f"{name} at {frame.f_code.co_filename}:{line}"


class PretendedGpu(TorchFunctionMode):
    """Notes each line that mixes devices, that hands a tensor on the GPU to NumPy, or that would wait for the GPU."""

    def __init__(self):
        super().__init__()
        self.faults, self.waits = set(), set()

    def train(self, steps):
        """Only a step that logs may wait."""
        for progress in steps:
            if not progress.terms and progress.stage != "search":
                self.faults |= self.waits
            self.waits = set()

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name, keywords = function.__name__, keywords or {}
        if name == "__get__" and (field := function.__self__.__name__) in ("device", "is_cpu") and on_gpu(arguments[0]):
            return GPU if field == "device" else False
        if name in ("_parse_to", "device"):
            return function(*arguments, **keywords)
        if name == "pin_memory":
            return arguments[0]
        leaves = flat((*arguments, *keywords.values()))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        lands = any(map(on_gpu, tensors))
        if lands and self._waits(name, arguments):
            self.waits.add(f"a wait for {place(name)}")
        if name == "__set__":
            arguments[0].pretended = on_gpu(arguments[1]) if function.__self__.__name__ == "data" else lands
        elif name in ("to", "cpu") or "device" in keywords:
            places = [each for each in leaves if isinstance(each, torch.device | str) and str(each) in ("cpu", "cuda")]
            lands = names_gpu(places[0]) if places else name != "cpu" and bool(tensors) and on_gpu(tensors[-1])
            arguments, keywords = tree_map(lambda each: "cpu" if names_gpu(each) else each, (arguments, keywords))
            moves = name in ("to", "cpu") and lands != on_gpu(arguments[0])
            blocks = moves and arguments[0].dim() and not keywords.get("non_blocking")  # Clipping sees the true device.
            if blocks or (lands and name in ("tensor", "as_tensor")):
                self.waits.add(f"a wait for {place(name)}")
            if moves:
                arguments = (arguments[0].clone(), *arguments[1:])
        elif name in MAY_MIX:
            lands = bool(tensors) and on_gpu(tensors[0])
        elif lands and not self._allowed(name, arguments, tensors):
            self.faults.add(place(name))
        result = function(*arguments, **keywords)
        for leaf in flat([result]):
            if isinstance(leaf, torch.Tensor) and lands:
                leaf.pretended = True
        return result

    @staticmethod
    def _waits(name, arguments):
        if name not in ("__getitem__", "__setitem__"):
            return name in READS | SIZED_BY_VALUES
        indexes = arguments[1] if isinstance(arguments[1], tuple) else arguments[1:2]
        indexes = [each for each in indexes if isinstance(each, list | np.ndarray | torch.Tensor)]
        return not all(on_gpu(each) and each.dim() and each.dtype != torch.bool for each in indexes)

    @staticmethod
    def _allowed(name, arguments, tensors):
        if name in ("numpy", "__array__"):
            return False
        if name in ("__getitem__", "__setitem__"):  # Indexes may be on the CPU.
            tensors = [each for each in (arguments[0], *arguments[2:]) if isinstance(each, torch.Tensor)]
        return all(on_gpu(each) or not (each.dim() or name == "stack") for each in tensors)


def briefly(recipe):
    return recipe.model_copy(update={"perception": recipe.perception.model_copy(update={"steps": 3})})


def faults_of(recipe, schema, scenes):
    """The search runs on the host, and slowly under the pretence, so all but its end is taken from a plain run."""
    source = MemorySource(scenes, 20)
    plain = Trainer(recipe, schema, source)
    *_, searched = (plain.snapshot() for progress in plain.run("search") if progress.stage == "search")
    with PretendedGpu() as gpu:
        gpu.train(Trainer(briefly(recipe), schema, source, device=GPU).run("relax"))
        gpu.train((trainer := Trainer(recipe, schema, source, device=GPU, snapshot=searched)).run())
        assert Trainer(recipe, schema, source, device=GPU, snapshot=trainer.snapshot()).model.device == GPU
        trainer.assess("validation")
        model = Model.from_bytes(trainer.model.to_bytes()).to(GPU)
        inference = model.infer(scenes[:3].to(GPU))
        model.jacobian(inference.objects)
        model.sample(2)
        model.edit(scenes[:1].to(GPU), Add(schema.labels[0]), Set(0, model.found.attributes[0].name, 0.1))
    assert on_gpu(inference.nll)
    return model, gpu.faults


def test_the_pretence_notices_a_mixture_and_a_wait():
    with PretendedGpu() as gpu:
        values = torch.ones(2, device=GPU) + torch.ones(2)
        values[values > 0]
    assert (len(gpu.faults), len(gpu.waits)) == (1, 1)


def test_from_attributes_no_tensor_strays_and_no_step_waits():
    scenes, schema, _ = draw(make_world("tabletop", 0), 200, 0)
    model, faults = faults_of(Recipe(structure=BRIEF, lagrangian={"interval": 2}), schema, scenes)
    assert not faults
    assert model.graph.predicates  # In so few scenes, a hidden cause could pass for them.


@pytest.mark.parametrize("supervision", ["anchored", "labels"])
def test_from_pixels_no_tensor_strays_and_no_step_waits(supervision):
    world, generator = make_world("tabletop", 0), np.random.default_rng(0)
    drawn = [world.draw(generator, "train") for _ in range(80)]
    truths, images = [each.truth for each in drawn], np.stack([each.image[::2, ::2] for each in drawn])
    schema = schema_of(truths).model_copy(update={"supervision": supervision, "image_size": (32, 32)})
    recipe = Recipe(
        perception={"steps": 30, "batch_size": 4, "resolution": 32},
        structure=BRIEF | {"paradigm": "CRL"},
    )
    model, faults = faults_of(recipe, schema, replace(scenes_of(truths, schema), images=torch.from_numpy(images)))
    assert not faults
    assert model.g_z.structure.base
