"""`scout map`: the lab on one page."""
