"""torch's version of `blocks.attend_with_bias`."""

from kerasx.kernels.attention.contract import Operands
from kerasx.kernels.attention.torch_sdpa import scaled_dot_product
from kerasx.runtime import Tensor, execution


def attend_with_bias(operands: Operands, bias: Tensor | None) -> Tensor | None:
    queries = operands.queries
    if execution.on_cpu(queries):
        # There, torch would fall back to a formula that is slower than the reference.
        if operands.seed is not None or (bias is not None and bias.requires_grad):
            return None
        # Its fused gradient is wrong for a row whose biases are all as large as -1e9.
        if operands.bias is not None and any(x.requires_grad for x in operands[:3]):
            return None
    elif bias is not None:
        # A GPU's kernels take the bias in the queries' dtype. Subtracting each row's highest value
        # changes no softmax, keeps the digits that matter, and leaves no row wholly hidden.
        if any(x is not None for x in (operands.real_keys, operands.allowed, operands.bias)):
            bias = bias - bias.detach().amax(-1, keepdim=True)
        # They also need it aligned in memory, which a slice of diagonals is not.
        bias = bias.to(queries.dtype).expand(*bias.shape[:-1], operands.keys.shape[2]).contiguous()
    return scaled_dot_product(operands, bias)
