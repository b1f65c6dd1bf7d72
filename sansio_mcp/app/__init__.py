"""Handlers, their schemas, and dispatch to them."""
