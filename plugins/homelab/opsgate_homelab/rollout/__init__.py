"""Moving containers to newer images, with their health watched and a way back."""
