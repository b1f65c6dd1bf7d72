"""What MCP looks like as bytes: message types, codecs and framing."""
