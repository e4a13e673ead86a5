"""The table behind `test_contract.py`. A newly overridden function joins by adding a row."""

from tests.contract import reductions, samplers, transforms

ROWS = [*transforms.ROWS, *reductions.ROWS, *samplers.ROWS]
