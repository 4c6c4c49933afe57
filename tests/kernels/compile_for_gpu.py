"""Compiles each Triton program for the GPU named on the command line, with no GPU at hand.

The interpreter accepts code that the compiler refuses. This script takes the kernels' own way to
each launch, so the arguments are specialised as they would be on a GPU, but compiles in its place.
It prints one line for each compiled program: its name, registers and bytes of stack.
"""

import re
import subprocess
import sys
import tempfile

import torch
import triton
from label_cases import CASES, Case
from triton.backends.compiler import GPUTarget

import kerasx
from kerasx.checks import Checks
from kerasx.kernels import confusion, softmax_sums, triton_guard


class AbsentGPU:
    """As much of Triton's driver as compiling needs."""

    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_only(program, grid, like, *arguments, **options):
    compiled = program.warmup(*arguments, grid=grid, enable_fp_fusion=True, **options)
    for x in arguments:
        if (
            isinstance(x, tuple)
            and len(x) == 2
            and torch.is_tensor(x[0])
            and x[0].dtype == torch.int32
        ):
            # The ids that the program would have stored are counted afterwards.
            x[0].zero_(), x[1].zero_()
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.check_output(command, text=True)
    name = f"{program.fn.__module__.split('.')[-2]}.{program.fn.__name__}"
    print(name, *re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0])


def main():
    triton.runtime.driver.set_active(AbsentGPU())
    triton_guard.launch = compile_only
    from kerasx.kernels.confusion import triton_counts
    from kerasx.kernels.softmax_sums import triton_sums
    from kerasx.kernels.ssim import triton_windows

    for case in [*CASES, Case("ids", 262_144, (1,), dtype="bfloat16", id_dtype="int64")]:
        weights = (1.0,) * case.classes
        entropy = (
            softmax_sums.Entropy(0.1, weights, weights) if case.void else softmax_sums.Entropy()
        )
        batch = case.batch(case.scores().requires_grad_(), normalized=True)
        batch = batch._replace(measure=not case.channels_first)
        sums, _ = triton_sums.run(batch, softmax_sums.SumsRequest(case.classes < 10_000, entropy))
        sums.entropy.sum().backward()
        triton_counts.run(batch, confusion.CountRequest(0.5, table=case.classes == 6))

    for case in CASES[0], CASES[7], CASES[10]:
        weights = (1.0,) * case.classes
        focal = softmax_sums.Entropy(0.0, weights, weights, 2.0 if case.form == "ids" else 0.5)
        batch = case.batch(case.scores().requires_grad_(), normalized=True)
        triton_sums.run(batch, softmax_sums.SumsRequest(False, focal))[0].entropy.sum().backward()

    for dtype, size, weights, scales in (
        (torch.float32, 11, None, 1),
        (torch.bfloat16, (1, 4), [1.0], 2),
    ):
        image = torch.zeros((1, 32, 32, 3), dtype=dtype)
        metric = kerasx.SSIM(filter_size=size)
        raw = metric._read_raw(image, image.clone().requires_grad_(), weights, Checks("test"))
        values = triton_windows.run(raw, metric._request(2)._replace(scales=scales))[0].values
        sum(values).sum().backward()
    assert not triton_guard.failed


if __name__ == "__main__":
    main()
