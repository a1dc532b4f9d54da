"""Which kernel runs an operator, how its weights lie, and which work shares a step."""
