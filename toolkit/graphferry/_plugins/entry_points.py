"""Finds the entry points of the installed plugins."""

from importlib.metadata import EntryPoint, entry_points


def installed_plugins() -> dict[str, EntryPoint]:
    """The entry points by name. Those that share a name become "distribution:name"."""
    entries = sorted(entry_points(group="graphferry"), key=lambda entry: entry.name)
    names = [entry.name for entry in entries]
    return {e.name if names.count(e.name) == 1 else f"{distribution_of(e)[0]}:{e.name}": e for e in entries}


def distribution_of(entry: EntryPoint | None) -> tuple[str | None, str | None]:
    """The name and version of the distribution that declares an entry point."""
    return (entry.dist.name, entry.dist.version) if entry and entry.dist else (None, None)
