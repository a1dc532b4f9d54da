# The build writes this module with tools/setup/digest_source.py.

DIGEST: str
