"""Each client operation, written once for every runtime."""
