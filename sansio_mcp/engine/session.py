"""What `initialize` settles, in the older era."""

from msgspec import Struct

from ..wire.types import Json
from .revisions import Revision


class Session(Struct, eq=False):
    """Over HTTP, the connections of one client's requests share one of these."""

    revision: Revision
    capabilities: Json
    client_info: Json | None = None
    log_level: str = "info"
    subscribed: set[str] = set()
