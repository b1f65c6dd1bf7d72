import json

import pytest

from sansio_mcp import Misuse
from sansio_mcp_adapters.config import from_config

EDITED = """// Mine
{"servers": {  /* "old": {}, */
  "web": {"type": "http", "url": "https://é.example//mcp", "headers": {"X-Key": "a,} ${env:KEY}",},},
  "local": {"command": "run", "args": ["${workspaceFolder}", 3.10, "${UNSET_HERE:-x}",], "env": {"ON": true}},
}}""".replace("\n", "\r\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_is_read_as_editors_save_it(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("KEY", "${KEY}")
    (tmp_path / ".vscode").mkdir()
    (path := tmp_path / ".vscode" / "mcp.json").write_bytes(EDITED.encode(encoding))
    assert from_config(path, "web") == ("https://é.example//mcp", {"headers": {"X-Key": "a,} ${KEY}"}})
    assert from_config(path, "local") == (["run", str(tmp_path), "3.10", "x"], {"env": {"ON": "true"}})


@pytest.mark.parametrize(
    ("servers", "cause"),
    [
        ({"other": {}}, "only 'other'"),
        ({"it": {}}, '"command" or a "url"'),
        ({"it": {"command": "a", "args": "b"}}, r"\$\.args"),
        ({"it": {"command": "${input:key}"}}, "input:key"),
        ({"it": {"command": "a", "disabled": True}}, "disabled"),
        ([], "no servers"),
    ],
)
def test_an_entry_that_cannot_be_used_says_why(tmp_path, servers, cause):
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    with pytest.raises(Misuse, match=cause):
        from_config(tmp_path / "mcp.json", "it")
