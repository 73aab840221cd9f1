"""Files: what an unknown one is, and output that appears whole or not at all."""
