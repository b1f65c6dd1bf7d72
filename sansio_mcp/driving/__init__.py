"""What a client's transports and operations run on. It holds no rule of the protocol."""
