"""What IR's ops mean, as decompositions into the standard ones."""
