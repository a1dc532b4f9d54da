"""The folder in which optimised graphs and prepacked weights are kept from one process to the next."""
