"""`flux host`: the state of the machines themselves."""
