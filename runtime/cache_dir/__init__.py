"""The folder in which optimised graphs and packed weights are kept from one process to the next."""
