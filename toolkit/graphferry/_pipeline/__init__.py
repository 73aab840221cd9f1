"""Takes a source through the passes to a backend's files."""
