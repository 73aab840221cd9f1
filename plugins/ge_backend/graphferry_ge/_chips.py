"""The chips that a file can be written for."""

from collections.abc import Mapping
from typing import Any

VARIANTS = {
    "910B": ("Ascend910B3", "Ascend910B1", "Ascend910B2", "Ascend910B2C", "Ascend910B4", "Ascend910B4-1"),
    "310P": ("Ascend310P3", "Ascend310P1"),
    "310B": ("Ascend310B4", "Ascend310B1"),
}
"""ATC's names for the members of each family. The first stands in when only the family is given."""
FAMILIES = {name: family for family, variants in VARIANTS.items() for name in (family, *variants)}


def chip_of(options: Mapping[str, Any]) -> str:
    """The family that the option `chip` names, or an empty string for a file that must suit all."""
    return FAMILIES.get(options.get("chip", ""), "")
