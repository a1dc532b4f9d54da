"""The blocks of a random model. Each takes the growing graph and a value in it, and returns a value to go on from."""
