"""The compiled form of SHAP values, on either device."""

import numpy as np

from gputree.formulas.shapley_plan import Block
from gputree.kernels.jit import cuda_launcher
from gputree.kernels.jit.simd import WIDTH
from gputree.kernels.shap.packing import pack
from gputree.kernels.shap.walk import explain_rows, rule_for
from gputree.problem import Array
from gputree.runtime import devices
from gputree.runtime.backend import namespace

COPY_BITS = {1: 3, 2: 2, 3: 1, 4: 1}  # by the number of rows, if they would leave half a CPU's lanes idle
CPU_TERMS, GPU_TERMS = 2**26, 2**33  # in one launch, which Ctrl-C cannot stop
GPU_SCRATCH_CELLS = 2**27


class FusedBlock:
    """Runs ``explain_rows`` for one block on one device. Several threads may share it."""

    def __init__(self, block: Block, device: str) -> None:
        self.device = device
        self.packed, n_groups = pack(block, device)
        rules = [rule_for(block.points, block.weights, bits) for bits in range(4 if device == "cpu" else 1)]
        self.rules = [rule._replace(numbers=devices.move(rule.numbers, device)) for rule in rules]
        self.n_registers = self.packed.first_group + n_groups * len(block.points)
        if device == "cpu":
            self.chunk_rows = WIDTH * max(1, CPU_TERMS // block.n_terms // WIDTH)
        else:
            self.chunk_rows = max(1, min(GPU_TERMS // block.n_terms, GPU_SCRATCH_CELLS // self.n_registers))

    def add(self, rows: Array, result: Array) -> None:
        n_rows = len(rows)
        if self.device == "cpu":
            bits, cells = COPY_BITS.get(n_rows, 0), np.empty((self.n_registers + 1) * WIDTH)
            n_items = -(-(n_rows << bits) // WIDTH)
            explain_rows.on_cpu.run(0, n_items, (self.packed, self.rules[bits], rows, cells, result))
        else:
            cells = namespace(rows).empty(self.n_registers * n_rows)
            cuda_launcher().launch(explain_rows, n_rows, self.packed, self.rules[0], rows, cells, result)
            devices.finish(self.device)  # or Ctrl-C would wait for a whole queue
