"""Thimble as the sandbox of other frameworks. Each module needs its extra installed."""
