"""The toolkit's own rules, one module for each family of ops. Each module has `rules`."""
