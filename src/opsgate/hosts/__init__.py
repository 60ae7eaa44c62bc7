"""The machines that actions run on, and how commands reach them."""
