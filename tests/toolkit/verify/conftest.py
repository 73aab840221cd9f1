import pytest

from graphferry._verify._child import Child


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _without_child_processes(request, monkeypatch):
    """Each would take half a second to import its runtime."""
    if request.path.name != "test_processes.py":
        monkeypatch.setattr(Child, "call", lambda self, name, *rest: getattr(self._session, name)(*rest))
