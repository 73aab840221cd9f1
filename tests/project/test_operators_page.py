import runpy
from pathlib import Path


def test_the_generated_tables_are_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "update_operators.py"))
    for page, text in script["current_pages"]().items():
        assert page.read_text("utf-8") == text, "run `make generated`"
