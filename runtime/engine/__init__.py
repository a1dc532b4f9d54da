"""The schedule of a model, the plan for a shape, and the run itself."""
