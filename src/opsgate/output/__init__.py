"""How a result is shown: masked, rendered, paged, and wrapped in a reply."""
