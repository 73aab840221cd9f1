"""Quantized networks: which quantizers may round freely, and what reaches the runtime's int8 rewriting."""
