"""What reading and writing both know of GraphEngine's files."""

import re
from pathlib import Path

DOMAIN = "ascend"
"""The domain of GE's ops while a file is read. Those that a lowering makes are in the domain "ge"."""
TRUTH = "Truth"
"""One more op in that domain, which makes a boolean of a condition by GE's rules."""

KEEP_DTYPE = "_keep_dtype"
"""The attribute that keeps an op in float32 when ATC lowers the precision. Runtime info can ask for it."""
QUANTIZED = "ge_quantized"
"""Runtime info on a value that is the result of a DequantizeLinear, which says of what."""
STAYS_FLOAT = "ge_stays_float"
"""Runtime info on a product of quantized operands, which says why the chip computes it in floats."""

# The attributes that carry names and notes. None of them changes what a graph computes.
SOURCE_NODES = "_datadump_original_op_names"
"""GE's own list of the source nodes that an op came from."""
OUTPUT_NAME = "_origin_output_tensor_name"
"""On each input of the main NetOutput. ATC keeps the outputs' names only if all have it."""
SCAN_OUTPUT = "_graphferry_scan_output"
"""On an op in a While's body: it stores row i in iteration i, and only the stored rows are ever read."""
DIM_NAMES = "_graphferry_dim_names"
"""On a Data op: one name for each axis, or an empty string."""
METADATA = "_graphferry_metadata"
"""On the model: a group of strings."""


def prototype_lines() -> dict[str, str]:
    lines = Path(__file__).with_name("prototypes.txt").read_text("ascii").splitlines()
    return {line.partition(" ")[0]: line for line in lines if line[:1].isalpha()}


def is_text_dump(head: bytes) -> bool:
    return bool(
        re.match(rb'((name|version|custom_version): .*\s+)*graph \{\s+(name: "|op \{|input: ")', head)
    )
