"""Computes 16-bit products, convolutions and attention in fp32, which many CPUs do a hundred times faster.

Operands and results keep their dtype. GPUs also accumulate these in fp32, so the job sees the same rounding.
"""

from __future__ import annotations

from typing import Any, Callable

from ..patching import call_original, on_import
from .operators import cast, find_operator, replace_kernel

# Once its CPU kernel is replaced, an operator is still computed by the generic kernel under this dispatch key.
_GENERIC_KERNELS = {
    **dict.fromkeys(["mm", "addmm", "bmm", "baddbmm"], "CompositeExplicitAutogradNonFunctional"),
    **dict.fromkeys(["convolution", "convolution_backward"], "CompositeExplicitAutograd"),
    "scaled_dot_product_attention": "CompositeImplicitAutograd",
}


@on_import("torch")
def _compute_in_fp32(torch: Any) -> None:
    for name, generic in _GENERIC_KERNELS.items():
        operator, key = find_operator(torch, name), getattr(torch._C.DispatchKey, generic)
        if not torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key):
            continue
        kernel = _widening_kernel(torch, operator, key)
        replace_kernel(torch, name, "CPU", kernel)
        if generic == "CompositeImplicitAutograd":  # it has no derivative of its own, so autograd must see its parts
            replace_kernel(torch, name, "AutogradCPU", kernel)


def _widening_kernel(torch: Any, operator: Any, key: Any) -> Callable[..., Any]:
    halves, fp32, compute = (torch.bfloat16, torch.float16), torch.float32, operator._op_dk

    def kernel(*args: Any, **kwargs: Any) -> Any:
        dtype = args[0].dtype
        if dtype not in halves or any(_has_other_dtype(torch, value, dtype) for value in args):
            return call_original(compute, key, *args, **kwargs)  # which refuses mixed dtypes
        result = call_original(compute, key, *[cast(torch, value, halves, fp32) for value in args], **kwargs)
        if isinstance(result, tuple):
            return tuple(cast(torch, value, (fp32,), dtype) for value in result)
        return result.to(dtype)

    return kernel


def _has_other_dtype(torch: Any, value: Any, dtype: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype not in (dtype, torch.bool)  # attention takes a mask
