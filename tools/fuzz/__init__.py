"""Random graphs, their mutations, and the build with sanitizers."""
