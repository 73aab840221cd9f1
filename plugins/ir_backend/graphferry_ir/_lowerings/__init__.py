"""From standard ops to OpenVINO's, one module for each family. Each module has `lowers`."""
