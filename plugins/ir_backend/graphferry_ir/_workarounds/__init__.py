"""The faults of OpenVINO's devices, each with the form that avoids it."""
