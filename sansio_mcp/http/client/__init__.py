"""The client's side of HTTP: requests on h11, credentials, and the Streamable HTTP and HTTP+SSE transports."""
