"""What a plugin declares: tools, actions, plans and prompts, and what clients are told of them."""
