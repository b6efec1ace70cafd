"""Reduced precision for prediction, where the hardware makes it faster.

This leans on torch's private names, so it belongs to the installed package and never ships with a checkpoint.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

_NARROWEST_TO_GAIN = 256  # in a narrower encoder the casts cost more than the products save
_TYPICAL_ROWS = 64  # oneDNN chooses the layout for this many


def has_fast_bf16(device: torch.device) -> bool:
    """Whether the device multiplies bf16 natively. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.cpu._is_avx512_bf16_supported()
    )


class Bf16Weight:
    """A weight cast to bf16 once, in the layout that oneDNN reads. Autocast would make both anew in each
    call, and for one clip that takes longer than the product."""

    def __init__(self, weight: torch.Tensor) -> None:
        self.stamp, self.packed = self._stamp(weight), weight.detach().bfloat16()
        if torch.ops.mkldnn._is_mkldnn_bf16_supported():
            self.packed = torch.ops.mkldnn._reorder_linear_weight(self.packed, _TYPICAL_ROWS)
        # Writes through `.data` and by fused optimizers leave no mark, and comparing every value would cost
        # as much as the cast. So a diagonal is compared, which has a value from each row and each column.
        rows, columns = weight.shape
        places = torch.arange(max(rows, columns))  # neighbours share a row where they can: one read of memory
        self.places = places * rows // len(places) * columns + places * columns // len(places)
        self.sample = weight.detach().take(self.places)

    @staticmethod
    def _stamp(weight: torch.Tensor) -> tuple:
        return weight.data_ptr(), weight.shape, None if weight.is_inference() else weight._version

    def is_of(self, weight: torch.Tensor) -> bool:
        return self.stamp == self._stamp(weight) and torch.equal(self.sample, weight.take(self.places))

    def linear(self, module: nn.Linear, rows: torch.Tensor) -> torch.Tensor:
        if torch.is_grad_enabled() or not torch.is_autocast_enabled("cpu") or not rows.numel():
            return nn.Linear.forward(module, rows)  # such as another thread's use of the model
        if self.packed.is_mkldnn:
            return torch.ops.mkldnn._linear_pointwise(
                rows.bfloat16(), self.packed, module.bias, "none", [], ""
            )
        return nn.functional.linear(rows.bfloat16(), self.packed, module.bias)


@contextmanager
def _bf16_products(model: Any, kept: WeakKeyDictionary) -> Iterator[None]:
    """The model itself runs, so its hooks, adapters and settings are always the present ones."""
    linears = [
        module
        for module in model.modules()
        if type(module) is nn.Linear
        and min(module.in_features, module.out_features) >= _NARROWEST_TO_GAIN
        and (weight := module.weight).is_cpu
        and weight.dtype == torch.float32
        and "forward" not in vars(module)
    ]
    try:
        for module in linears:
            if (low := kept.get(module)) is None or not low.is_of(module.weight):
                low = kept[module] = Bf16Weight(module.weight)
            vars(module)["forward"] = partial(low.linear, module)
        with torch.autocast(model.device.type, torch.bfloat16):
            yield
    finally:
        for module in linears:
            vars(module).pop("forward", None)


def reduced_precision(model: Any) -> Callable[[], Any] | None:
    """A context in which a float32 model multiplies in bf16, or None if that would not pay. The residual
    stream, the normalisations and the score stay in float32."""
    placed = set(map(str, getattr(model, "hf_device_map", {}).values()))
    if len(placed) > 1 or "disk" in placed or model.config.text_config.hidden_size < _NARROWEST_TO_GAIN:
        return None
    if model.dtype != torch.float32 or not has_fast_bf16(model.device):
        return None
    return partial(_bf16_products, model, WeakKeyDictionary())
