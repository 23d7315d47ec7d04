"""Training in bfloat16, where the hardware has it."""

from functools import cache, partial

import torch
from torch import Tensor, nn


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Tell whether a device computes in bfloat16 itself. Where that is emulated, it is several times slower."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def keep_depthwise_in_float(network: nn.Module) -> None:
    """Take wide or strided depthwise convolutions out of autocast. On a CPU, their gradients are slow in bfloat16."""
    for module in network.modules():
        if (
            isinstance(module, nn.Conv2d)
            and module.groups > 1
            and (module.kernel_size, module.stride) != ((3, 3), (1, 1))
        ):
            module.forward = partial(_in_float, module)  # type: ignore[method-assign]


def _in_float(convolution: nn.Conv2d, features: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return type(convolution).forward(convolution, features.float()).to(features.dtype)
