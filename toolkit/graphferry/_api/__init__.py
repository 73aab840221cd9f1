"""The calls that programs make."""
