"""JSON Schemas from annotations, and values checked against them.

An annotation is read once into a `Shape`. The published schema and the checks both come from it, so they agree.
msgspec takes the first try wherever it would do exactly the same; `conform` decides whatever it refuses.
Whatever is pydantic's is a leaf of the shape, which pydantic describes, validates and serialises.
"""

from .conform import InvalidValue
from .foreign import CONTEXT_REPLACEMENTS, SHOWN_ERRORS, is_wire_type, refuse_class, sdk_names
from .form import Form
from .output import Output
from .portable import portable
from .results import encode
from .signature import Signature

__all__ = [
    "CONTEXT_REPLACEMENTS",
    "SHOWN_ERRORS",
    "Form",
    "InvalidValue",
    "Output",
    "Signature",
    "encode",
    "is_wire_type",
    "portable",
    "refuse_class",
    "sdk_names",
]
