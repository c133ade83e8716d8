"""What a plan does innermost. Each module has a task, and the request that plans it."""
