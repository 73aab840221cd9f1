"""The OpenVINO IR backend. It is used through the toolkit, and has no public names."""
