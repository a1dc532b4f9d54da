"""How far results are from those that are wanted, for `weebill check` and the quantizer."""
