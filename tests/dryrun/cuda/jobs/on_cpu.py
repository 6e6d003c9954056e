"""A job in 16 bits and with torch.compile, on a torch that has no GPU."""

import torch
import torch.nn.functional as F
from scenarios import scenario

OPERATIONS = {
    "linear": (F.linear, [(8, 64), (16, 64), (16,)]),
    "batched": (torch.matmul, [(2, 8, 64), (2, 64, 8)]),
    "convolution": (F.conv1d, [(2, 16, 32), (8, 16, 3), (8,)]),
    "attention": (F.scaled_dot_product_attention, [(1, 2, 16, 8)] * 3),
}


def result_and_gradients(function, operands):
    operands = [operand.detach().requires_grad_() for operand in operands]
    result = function(*operands)
    return [result, *torch.autograd.grad(result.sum(), operands)]


@scenario
def equals_rounded_fp32():
    found = {}
    for name, (function, shapes) in OPERATIONS.items():
        for dtype in (torch.bfloat16, torch.float16):
            operands = [torch.randn(shape).to(dtype) for shape in shapes]
            narrow = result_and_gradients(function, operands)
            wide = result_and_gradients(function, [operand.float() for operand in operands])
            pairs = zip(narrow, wide, strict=True)
            found[f"{name} {dtype}"] = all(a.dtype == dtype and torch.equal(a, b.to(dtype)) for a, b in pairs)
    return found


@scenario
def mixed_dtypes_raise():
    found = {}
    for name, (function, (first, *others)) in OPERATIONS.items():
        try:
            function(torch.ones(first, dtype=torch.bfloat16), *map(torch.ones, others))
            found[name] = False
        except RuntimeError:
            found[name] = True
    return found


@scenario
def attention_without_autograd():
    with torch.inference_mode(), torch.autocast("cpu"):
        mask = torch.ones(4, 4, dtype=torch.bool)
        return F.scaled_dot_product_attention(*[torch.ones(1, 1, 4, 8)] * 3, attn_mask=mask).dtype


@scenario
def threads():
    torch.set_num_threads(64)
    found = torch.get_num_threads()
    torch.set_num_threads(1)
    return found


@scenario
def compiled_keys():
    model = torch.compile(torch.nn.Linear(2, 2, bias=False), mode="max-autotune", fullgraph=True)
    model(torch.ones(2)).sum().backward()
    return list(model.state_dict())


@scenario
def is_traced():
    return torch.compile(fullgraph=True)(lambda ones: (ones + 1, torch.compiler.is_compiling()))(torch.ones(1))[1]


@scenario
def unknown_compile_mode():
    torch.compile(torch.nn.Linear(2, 2), mode="fastest")


if not torch.cuda.is_available():
    raise RuntimeError("This machine will not do")
