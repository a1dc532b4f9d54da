"""What a plan is made of: tensors, steps, weights and the memory budget."""
