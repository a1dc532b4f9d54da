"""Pictures, sample files and atomic writes, for the commands and the quantizer."""
