"""Arithmetic that float16 cannot hold, which GPUs and ARM processors compute in by default."""
