"""The faults of OpenVINO's devices, each with the form that avoids it.

`fusions` keeps apart layers that a device would fuse wrongly, once the graph is lowered. `kernels`
replaces ops that it would compute wrongly, ahead of their plain lowerings.
"""
