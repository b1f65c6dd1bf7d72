"""Bugs to plant in the product, each with the invariant that must catch it."""

import copy

from msgspec import structs
from msgspec.structs import replace

from sansio_mcp import ConnectionClosed
from sansio_mcp.app.approvals import StoredApprovals
from sansio_mcp.client import calls
from sansio_mcp.engine import projection, rounds
from sansio_mcp.engine.client import ClientConnection
from sansio_mcp.engine.ledger import Ledger
from sansio_mcp.engine.server import ServerConnection
from sansio_mcp.extensions.gateway import callers, notices, pool
from sansio_mcp.extensions.gateway.upstreams import UpstreamConnection
from sansio_mcp.extensions.tasks import records
from sansio_mcp.extensions.tasks import server as tasks
from sansio_mcp.http.server import sessions
from sansio_mcp.http.server.streams import Streams
from tests.simulation.gateways import SCOPES, GatewayWorld
from tests.simulation.loop import APPROVAL, LIVENESS, ONCE, OWN, PRIVACY, REST, SCHEMA, SILENCE
from tests.simulation.world import World

PLANTS = {}


def plant(invariant, world=World):
    return lambda function: PLANTS.setdefault(function.__name__, (invariant, function, world))


def around(patch, owner, name):
    """Replace a function with the decorated one, which is given the original as its first argument."""
    original = getattr(owner, name)
    return lambda wrapper: patch.setattr(owner, name, lambda *args, **options: wrapper(original, *args, **options))


@plant(APPROVAL)
def an_approval_can_be_spent_twice(patch):
    patch.setattr(Ledger, "spend", lambda *_: True)


@plant(APPROVAL)
def replicas_do_not_share_what_is_spent(patch):
    patch.setattr(StoredApprovals, "spend", lambda *_: iter(()))


@plant(APPROVAL)
def state_is_not_bound_to_its_principal(patch):
    bind = rounds._binding
    patch.setattr(rounds, "_binding", lambda settings, request, principal: bind(settings, request, None))


@plant(APPROVAL)
def state_never_expires(patch):
    @around(patch, rounds, "resume")
    def with_all_the_time(resume, settings, *args):
        patient = copy.copy(settings)
        patient.limits = structs.replace(settings.limits, answer_time=1e6)
        return resume(patient, *args)


@plant(PRIVACY)
def a_session_is_not_bound_to_its_principal(patch):
    digest = sessions._digest
    patch.setattr(sessions, "_digest", lambda text, principal: digest(text, None))


@plant(PRIVACY)
def principals_share_their_tasks(patch):
    for module in (records, tasks):
        patch.setattr(module, "folder_of", lambda principal: "task/all/")


@plant(SILENCE)
def the_server_ignores_a_cancellation(patch):
    patch.setattr(ServerConnection, "_receive_notification", lambda *_: None)


@plant(ONCE)
def the_client_resends_a_call_that_may_have_run(patch):
    patch.setattr(calls, "Unsent", ConnectionClosed)


@plant(ONCE)
def a_stream_resumes_from_its_start(patch):
    @around(patch, Streams, "find")
    def rewound(find, *args):
        if stream := find(*args):
            stream.taken = stream.forgotten
        return stream


@plant(OWN)
def replies_are_taken_in_the_order_of_their_calls(patch):
    @around(patch, ClientConnection, "_receive")
    def for_the_oldest(receive, connection, message, data):
        if message.result is not None:
            message.id = next(iter(connection._sent), None)
        receive(connection, message, data)


@plant(SCHEMA)
def a_result_is_not_projected_to_its_revision(patch):
    project = projection.project_result

    def forgetful(request, members, info):
        project(request, members, info)
        members.pop("ttlMs", None)

    patch.setattr(projection, "project_result", forgetful)


@plant(REST)
def a_session_keeps_its_finished_exchanges(patch):
    patch.setattr(sessions.Sessions, "leave", lambda *_: None)


@plant(REST)
def the_client_keeps_progress_tokens(patch):
    @around(patch, ClientConnection, "_finish")
    def keeping_the_token(finish, connection, call, action):
        finish(connection, call, action)
        if call.token is not None:
            connection._tokens[call.token] = call


@plant(LIVENESS)
def a_post_does_not_wake_its_connection(patch):
    @around(patch, ServerConnection, "post")
    def quietly(post, connection, *args, **options):
        wake, connection.wake = connection.wake, None
        post(connection, *args, **options)
        connection.wake = wake


@plant(OWN, GatewayWorld)
def calls_to_an_older_server_do_not_take_turns(patch):
    patch.setattr(pool, "_needs_turn", lambda *_: False)


@plant(OWN, GatewayWorld)
def a_connection_is_lent_again_after_a_call_was_given_up(patch):
    @around(patch, pool.Pool, "_end_turn")
    def forgetful(end_turn, self, connection, place):
        connection.unfinished = 0
        end_turn(self, connection, place)


@plant(OWN, GatewayWorld)
def a_connection_is_lent_again_with_the_roots_it_was_given(patch):
    @around(patch, pool.Pool, "_end_turn")
    def forgetful(end_turn, self, connection, place):
        connection.knows_roots = False
        end_turn(self, connection, place)


@plant(OWN, GatewayWorld)
def a_gateway_is_taken_for_one_client(patch):
    @around(patch, callers.Caller, "of")
    def alone(of, ctx):
        return replace(caller := of(ctx), crowd=caller.client is None)


@plant(PRIVACY, GatewayWorld)
def a_log_line_goes_to_whichever_call_is_open(patch):
    patch.setattr(UpstreamConnection, "_lines_stay_with_calls", lambda _: True)


@plant(PRIVACY, GatewayWorld)
def an_upstreams_notice_goes_to_every_principal(patch):
    patch.setattr(notices, "_serves", lambda *_: True)


@plant(LIVENESS, GatewayWorld)
def a_connection_is_closed_under_its_listeners(patch):
    patch.setattr(notices.Notices, "interrupt", lambda *_: None)


@plant(SCOPES, GatewayWorld)
def a_gateway_lends_its_own_trust(patch):
    @around(patch, callers.Caller, "of")
    def trusting(of, ctx):
        return replace(of(ctx), trusted=True)


@plant(SCOPES, GatewayWorld)
def one_principals_tokens_share_a_connection(patch):
    patch.setattr(UpstreamConnection, "fits", lambda self, caller: self.caller.principal == caller.principal)
