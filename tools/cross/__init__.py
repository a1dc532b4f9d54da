"""Builds for other CPUs, and tests under emulation."""
