"""JSON Schemas from annotations, and values checked against them.

An annotation is read once into a `Shape`. The published schema and the checks both come from it, so they agree.
msgspec takes the first try wherever it would do exactly the same; `conform` decides whatever it refuses.
"""

from sansio_mcp.app.schema.conform import InvalidValue
from sansio_mcp.app.schema.form import Form
from sansio_mcp.app.schema.output import Output
from sansio_mcp.app.schema.signature import Signature

__all__ = ["Form", "InvalidValue", "Output", "Signature"]
