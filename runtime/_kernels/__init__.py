"""The compiled half of Weebill: the stream, and one module a kernel family. Not public."""
