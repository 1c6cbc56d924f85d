import pytest
import torch

from lcm.errors import InputError
from pipelines.devices import usable

CUDA = torch.device("cuda")


def test_a_torch_that_sees_no_gpu_takes_the_cpu_unless_a_gpu_is_insisted_on(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert usable(CUDA, "auto") == torch.device("cpu")
    with pytest.raises(InputError, match="driver for CUDA 13"):
        usable(CUDA, "gpu")


def test_a_gpu_that_is_too_old_is_explained(monkeypatch):
    def launch(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", launch)
    with pytest.raises(InputError, match="Turing or newer"):
        usable(CUDA, "auto")
