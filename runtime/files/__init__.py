"""Pictures and sample files, for the commands and the quantizer."""
