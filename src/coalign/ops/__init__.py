"""The hot loops as differentiable operators. Internal: they trust the arguments that they are given."""
