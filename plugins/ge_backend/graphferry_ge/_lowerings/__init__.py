"""From standard ops to GE's, one module for each family. Each module has `lowers`."""
