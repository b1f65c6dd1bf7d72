"""rules.tsv maps each MUST and SHOULD of 2026-07-28 to its tests, and faults.tsv each fault seen in other libraries.

A rule is `tested`, followed `in part`, deliberately `not followed`, `not applicable`, or left to the `application`.
In faults.tsv, `core` stands for code that no adapter has a part in.
"""

import csv
import re
from functools import cache
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def rows(name):
    return list(csv.DictReader((HERE / name).read_text().splitlines(), delimiter="\t", strict=True))


@cache
def defined_in(file):
    return re.findall(r"^(?:async )?def (test_\w+)", (HERE.parent / file).read_text(), re.MULTILINE)


@pytest.mark.parametrize("table", ["rules.tsv", "faults.tsv"])
def test_every_named_test_exists(table):
    named = [name.split("::") for row in rows(table) if row["tests"] != "-" for name in row["tests"].split()]
    assert named
    assert [(file, test) for file, test in named if test not in defined_in(file)] == []


def test_every_rule_has_tests_or_a_reason():
    for row in rows("rules.tsv"):
        assert row["status"] in ("tested", "in part", "not followed", "not applicable", "application"), row
        assert row["tests"] != "-" or row["status"] not in ("tested", "in part"), row
        assert (row["reason"] == "-") is (row["status"] == "tested"), row


def test_every_fault_has_tests():
    assert [row["input"] for row in rows("faults.tsv") if row["tests"] == "-"] == []
