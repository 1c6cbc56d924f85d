"""The device on which a process computes, given the GPU that Ray has lent it."""

import torch

from lcm.errors import InputError
from pipelines.run_settings import Device

_REMEDY = "PyPI's torch needs a Turing or newer GPU and a driver for CUDA 13; install another build of torch"


def usable(lent: torch.device, wanted: Device) -> torch.device:
    """The CPU, if torch sees no GPU and none was insisted on. A GPU that it sees and has no kernels for is an error."""
    if lent.type != "cuda" or not torch.cuda.is_available():
        if wanted == "gpu":
            raise InputError(f"run.device = gpu, but the workers' torch {torch.__version__} cannot use one. {_REMEDY}")
        return torch.device("cpu")
    try:
        torch.ones(1, device=lent).add(1).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        raise InputError(f"torch {torch.__version__} has no kernels for the workers' GPU. {_REMEDY}") from None
    torch.cuda.set_device(lent.index or 0)
    return lent
