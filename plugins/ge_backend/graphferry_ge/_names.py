"""The attributes that carry names and notes. None of them changes what a graph computes."""

SOURCE_NODES = "_datadump_original_op_names"
"""GE's own list of the source nodes that an op came from."""
DIM_NAMES = "_graphferry_dim_names"
"""On a Data op: one name for each axis, or an empty string."""
METADATA = "_graphferry_metadata"
"""On the model: a group of strings."""
