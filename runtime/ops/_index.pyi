# The build writes this module with tools/setup/index_operators.py.

FAMILIES: dict[str, str]
