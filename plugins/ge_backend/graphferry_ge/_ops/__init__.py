"""What GE's ops mean in standard ops, by Huawei's documentation of each. Each module has `rules`."""
