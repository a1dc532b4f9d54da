"""Operators on integer codes."""
