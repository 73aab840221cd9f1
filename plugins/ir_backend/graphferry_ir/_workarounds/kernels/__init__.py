"""Ops that a device would compute wrongly, one module for each family. Each module has `lowers`."""
