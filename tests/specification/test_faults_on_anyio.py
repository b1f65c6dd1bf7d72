"""tests/client leaves anyio out, since trio runs the same code. Its tests that faults.tsv names run on anyio here."""

# ruff: noqa: F401
import pytest

from tests.client.conftest import adapter
from tests.client.test_children import pytestmark as on_linux
from tests.client.test_children import (
    test_a_banner_and_a_flood_on_stderr_stop_nothing,
    test_an_exit_at_start_gives_its_status_and_the_end_of_stderr,
    test_an_exit_mid_call_is_prompt_and_the_next_call_starts_it_again,
    test_closing_ends_the_whole_tree,
    test_the_child_gets_a_small_environment_plus_what_is_passed,
)
from tests.client.test_faults import (
    test_a_list_that_never_ends_is_an_error,
    test_a_remote_ref_is_an_error_and_is_not_fetched,
    test_a_result_that_breaks_its_schema_is_an_error_though_tools_were_never_listed,
    test_clients_close_in_any_order_from_any_thread_and_leave_no_thread_behind,
    test_lists_have_every_page_and_no_malformed_tool,
    test_progress_restarts_the_timeout_under_a_hard_cap,
)
from tests.client.test_http import test_calls_share_one_refresh_whose_time_does_not_count

pytestmark = [on_linux, pytest.mark.parametrize("adapter", ["anyio"], indirect=True)]
