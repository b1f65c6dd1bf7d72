"""OAuth: client flows and the resource-server guard."""
