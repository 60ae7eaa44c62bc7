"""What may be done: policy and roots."""
