"""Which benchmarks a run has."""

from importlib.util import find_spec


def installed(config, peers):
    """Those of the peers' modules that are to be timed."""
    return [] if config.getoption("no_peers") else [peer for peer in peers if find_spec(peer)]
