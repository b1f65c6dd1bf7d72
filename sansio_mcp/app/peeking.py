"""Whether a generator will look at what it is sent."""

import dis
from collections.abc import Generator
from types import CodeType, GeneratorType
from typing import Any

from msgspec import Struct

_STATEMENT = ["YIELD_VALUE", "RESUME", "POP_TOP"]
_MOST_REMEMBERED = 1024


class _Yields(Struct):
    code: CodeType  # held so that its id, by which this is found, is not used again
    statements: set[int]  # the offsets at which a generator rests on a `yield` that is a whole statement
    has_others: bool


_known: dict[int, _Yields] = {}


def drops_what_is_sent(generator: Generator[Any, Any, Any]) -> bool:
    """Whether it waits at a `yield` that is a whole statement. False where that cannot be told.

    Such middleware need not have the result decoded and encoded again, which takes 1,000 rows from 170 microseconds
    to 550.
    """
    if type(generator) is not GeneratorType or not generator.gi_suspended:
        return False
    yields = _known.get(id(generator.gi_code)) or _read(generator.gi_code)
    if not yields.has_others:
        return True  # Asking where it rests would add a twentieth to a small call.
    return generator.gi_frame is not None and generator.gi_frame.f_lasti in yields.statements


def _read(code: CodeType) -> _Yields:
    yields, instructions = _Yields(code, set(), False), list(dis.get_instructions(code))
    for index, instruction in enumerate(instructions):
        if [it.opname for it in instructions[index : index + 3]] == _STATEMENT:
            # A generator rests on its yield or, from Python 3.13, on the instruction after that.
            yields.statements |= {instruction.offset, instructions[index + 1].offset}
        elif instruction.opname.startswith("YIELD"):
            yields.has_others = True
    yields.has_others |= not yields.statements  # a later Python may name its instructions otherwise
    if len(_known) >= _MOST_REMEMBERED:
        _known.clear()
    _known[id(code)] = yields
    return yields
