"""The models and pictures that tests, benchmarks and the demo use."""
