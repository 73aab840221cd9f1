"""Layers that a device would fuse wrongly, one module for each family. The rules see only IR's ops."""
