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


def on_gpu(value):
    return getattr(value, "pretended", False) if isinstance(value, torch.Tensor) else False


def flat(values):
    return [leaf for each in values for leaf in (flat(each) if isinstance(each, tuple | list) else [each])]


def names_gpu(value):
    return isinstance(value, torch.device | str) and str(value) == "cuda"


class PretendedGpu(TorchFunctionMode):
    """Notes each line that mixes devices, or that hands a tensor on the GPU to NumPy."""

    def __init__(self):
        super().__init__()
        self.faults = set()

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name, keywords = function.__name__, keywords or {}
        if name == "__get__" and (field := function.__self__.__name__) in ("device", "is_cpu") and on_gpu(arguments[0]):
            return GPU if field == "device" else False
        if name in ("_parse_to", "device"):
            return function(*arguments, **keywords)
        leaves = flat((*arguments, *keywords.values()))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        lands = any(map(on_gpu, tensors))
        if name == "__set__":
            arguments[0].pretended = lands
        elif name in ("to", "cpu") or "device" in keywords:
            places = [each for each in leaves if isinstance(each, torch.device | str) and str(each) in ("cpu", "cuda")]
            lands = names_gpu(places[0]) if places else name != "cpu" and bool(tensors) and on_gpu(tensors[-1])
            arguments, keywords = tree_map(lambda each: "cpu" if names_gpu(each) else each, (arguments, keywords))
            if name in ("to", "cpu") and lands != on_gpu(arguments[0]):
                arguments = (arguments[0].clone(), *arguments[1:])
        elif name in MAY_MIX:
            lands = bool(tensors) and on_gpu(tensors[0])
        elif lands and not self._allowed(name, arguments, tensors):
            line = next(frame for frame in traceback.extract_stack()[-2::-1] if "site-packages" not in frame.filename)
            self.faults.add(f"{name} at {line.filename}:{line.lineno}")
        result = function(*arguments, **keywords)
        for leaf in flat([result]):
            if isinstance(leaf, torch.Tensor) and lands:
                leaf.pretended = True
        return result

    @staticmethod
    def _allowed(name, arguments, tensors):
        if name in ("numpy", "__array__"):
            return False
        if name in ("__getitem__", "__setitem__"):  # Indexes may be on the CPU.
            tensors = [each for each in (arguments[0], *arguments[2:]) if isinstance(each, torch.Tensor)]
        return all(on_gpu(each) or not (each.dim() or name == "stack") for each in tensors)


def faults_of(recipe, schema, scenes):
    with PretendedGpu() as gpu:
        trainer = Trainer(recipe, schema, MemorySource(scenes, 20), device=GPU)
        for _ in trainer.run("search"):
            pass
        trainer = Trainer(recipe, schema, trainer.source, device=GPU, snapshot=trainer.snapshot())
        for _ in trainer.run():
            pass
        trainer.assess("validation")
        model = Model.from_bytes(trainer.model.to_bytes()).to(GPU)
        inference = model.infer(scenes[:3].to(GPU))
        model.jacobian(inference.objects)
        model.sample(2)
        model.edit(scenes[:1].to(GPU), Add(schema.labels[0]), Set(0, model.found.attributes[0].name, 0.1))
    assert on_gpu(inference.nll)
    return model, gpu.faults


def test_the_pretence_notices_a_mixture():
    with PretendedGpu() as gpu:
        torch.ones(2).to(GPU) + torch.ones(2)
    assert len(gpu.faults) == 1


def test_from_attributes_every_tensor_stays_on_the_device():
    scenes, schema, _ = draw(make_world("tabletop", 0), 200, 0)
    model, faults = faults_of(Recipe(structure={"relax_steps": 2, "joint_steps": 2}), schema, scenes)
    assert not faults
    assert model.graph.predicates  # In so few scenes, a hidden cause could pass for them.


@pytest.mark.parametrize("supervision", ["anchored", "labels"])
def test_from_pixels_every_tensor_stays_on_the_device(supervision):
    world, generator = make_world("tabletop", 0), np.random.default_rng(0)
    drawn = [world.draw(generator, "train") for _ in range(80)]
    truths, images = [each.truth for each in drawn], np.stack([each.image[::2, ::2] for each in drawn])
    schema = schema_of(truths).model_copy(update={"supervision": supervision, "image_size": (32, 32)})
    recipe = Recipe(
        perception={"steps": 30, "batch_size": 4, "resolution": 32},
        structure={"relax_steps": 2, "joint_steps": 2, "paradigm": "CRL"},
    )
    model, faults = faults_of(recipe, schema, replace(scenes_of(truths, schema), images=torch.from_numpy(images)))
    assert not faults
    assert model.g_z.structure.base
