"""Estimates of speed on Raspberry Pi cores, made under emulation."""
