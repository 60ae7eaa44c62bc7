"""The web page on which the owner approves plans and follows runs."""
