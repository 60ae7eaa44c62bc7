"""Moving containers to newer images, watching their health, and rolling them back."""
