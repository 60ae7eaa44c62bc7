"""Reading and running git through a `Machine`."""
