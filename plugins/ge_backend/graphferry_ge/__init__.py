"""The GraphEngine plugin."""
