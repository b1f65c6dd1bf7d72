"""Streamable HTTP for both sides, as plain values."""
