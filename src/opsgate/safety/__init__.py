"""What may be done and what may be shown: policy, roots and masking."""
