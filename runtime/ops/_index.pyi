# The build writes this module with tools/setup/index_operators.py.

MODULES: dict[str, str]
