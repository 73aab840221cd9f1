import runpy
from pathlib import Path


def test_the_support_table_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "update_operators.py"))
    page = script["PAGE"].read_text("utf-8")
    assert page == script["current_page"](), "run python docs/update_operators.py"
