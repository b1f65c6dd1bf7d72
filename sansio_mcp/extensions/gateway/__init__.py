"""The rules of a gateway, which offers several servers as one. An adapter supplies its `Links`."""
