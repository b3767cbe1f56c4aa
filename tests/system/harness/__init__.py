"""What the system tests share. docs/testing.md is the guide."""
