"""One app inside another."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from threading import current_thread
from typing import Literal

import pytest

from sansio_mcp import App, Context, Misuse, ToolError, tool
from sansio_mcp.extensions.skills import Skills
from sansio_mcp.extensions.tasks import Tasks
from sansio_mcp.runtime import complete
from sansio_mcp.testing import Pair
from sansio_mcp_adapters import sockets, threads
from sansio_mcp_adapters.gateway import Gateway
from sansio_mcp_adapters.oauth import Identity, ResourceServer


def billing_app(**options):
    app = App("billing", **options)

    @app.tool
    def charge(amount: int, ctx: Context) -> str:
        return f"{ctx.target} {amount} {ctx.locals.get('tenant')}"

    @app.tool(scopes=["refunds"])
    def refund() -> str:
        return "refunded"

    @app.prompt
    def remind(tone: Literal["kind", "firm"]) -> str:
        return tone

    app.resource("invoices://all", lambda: "all")
    app.resource("invoices://{number}", lambda number: f"invoice {number}")
    return app


def names(pair, kind="tools"):
    return [item["name"] for item in pair.request(f"{kind}/list").result[kind]]


def test_everything_is_served_with_the_prefix_on_names(version):
    shop, billing = App("shop"), billing_app()
    billing.method("acme/total")(lambda: {"total": 3})
    shop.include(billing, prefix="billing")
    pair = Pair(shop, version=version)
    assert names(pair) == ["billing_charge", "billing_refund"] and names(pair, "prompts") == ["billing_remind"]
    assert pair.call("billing_charge", amount=2).text == "charge 2 None"
    assert "no tool" in pair.call("charge", amount=2).error.message
    got = pair.request("prompts/get", {"name": "billing_remind", "arguments": {"tone": "kind"}})
    assert got.result["messages"][0]["content"]["text"] == "kind"
    assert pair.request("resources/read", {"uri": "invoices://7"}).result["contents"][0]["text"] == "invoice 7"
    asked = {"ref": {"type": "ref/prompt", "name": "billing_remind"}, "argument": {"name": "tone", "value": "f"}}
    assert pair.request("completion/complete", asked).result["completion"]["values"] == ["firm"]
    assert pair.request("acme/total").result["total"] == 3


def test_each_apps_middleware_sees_its_own_names_and_the_inner_one_only_its_own_requests():
    shop, billing, seen = App("shop"), billing_app(), []
    shop.tool(lambda: "open", name="hours")

    @shop.middleware
    def outer(ctx):
        ctx.locals["tenant"] = "acme"
        yield
        seen.append(("shop", ctx.target))

    billing.middleware(lambda ctx: seen.append(("billing", ctx.target, ctx.params.get("name"))))
    shop.include(billing, prefix="billing")
    pair = Pair(shop)
    pair.call("hours"), seen.clear()
    assert pair.call("billing_charge", amount=1).text == "charge 1 acme" and pair.call("hours").text == "open"
    assert seen == [("billing", "charge", "charge"), ("shop", "billing_charge"), ("shop", "hours")]


@pytest.mark.parametrize("how", ["hide", "filter", "refuse"])
def test_what_an_inner_app_keeps_from_a_caller_is_not_listed_two_apps_out(how):
    top, shop, billing = App("top"), App("shop", page_size=1), billing_app(page_size=1)
    shop.tool(lambda: "", name="charge")

    @billing.middleware
    def staff_only(ctx):
        if ctx.principal == "staff":
            return
        if how == "refuse":
            raise ToolError("Staff only.")
        ctx.hide(lambda listed: listed.name == "charge" and (how == "hide" or ctx.method == "tools/call"))
        result = yield
        if "tools" in result:
            result["tools"] = [it for it in result["tools"] if it["name"] != "charge"]

    shop.include(billing, prefix="billing")
    top.include(shop, prefix="shop")
    staff, guest = Pair(top, principal="staff"), Pair(top, principal="guest")
    assert names(staff) == ["shop_charge", "shop_billing_charge", "shop_billing_refund"]
    assert names(guest) == ["shop_charge"] + ["shop_billing_refund"] * (how != "refuse")
    assert staff.call("shop_billing_charge", amount=1).text == "charge 1 None"
    refused = guest.call("shop_billing_charge", amount=1)
    assert refused.error or refused.text == "Staff only."


def test_a_resource_that_the_inner_app_hides_cannot_be_followed():
    shop, billing = App("shop"), billing_app()
    billing.middleware(lambda ctx: ctx.hide(lambda listed: ctx.principal != "staff"))
    shop.include(billing)
    listens = [Pair(shop, principal=it).listen(resourceSubscriptions=["invoices://7"]) for it in ("staff", "guest")]
    billing.resource_changed("invoices://7")
    listens[0].pair.settle(), listens[1].pair.settle()
    assert [sum(it.method.endswith("updated") for it in listen.chunks) for listen in listens] == [1, 0]


def test_scopes_hold():
    shop = App("shop")
    shop.include(billing_app(), prefix="billing")
    with threads.connect(shop, identity=Identity("ann", frozenset({"refunds"}))) as client:
        assert client.call_tool("billing_refund").content[0].text == "refunded"
    with sockets.connect(shop, identity=Identity("bob")) as client, pytest.raises(Exception, match="scopes refunds"):
        client.call_tool("billing_refund")


def test_an_inner_guard_is_not_dropped_in_silence():
    with pytest.raises(Misuse, match="auth= would not be checked"):
        App("shop").include(App("billing", auth=ResourceServer("https://a.example/mcp", issuer="https://id.example")))


def test_later_changes_show_through(version):
    shop, billing = App("shop"), billing_app()
    shop.include(billing, prefix="billing")
    pair = Pair(shop, version=version)
    changes = pair.listen(toolsListChanged=True)
    billing.tool(lambda: "one", name="audit")
    billing.tool(lambda: "two", name="audit", replace=True)
    billing.remove_tool("charge"), billing.remove_resource("invoices://{number}")
    assert names(pair) == ["billing_refund", "billing_audit"] and pair.call("billing_audit").text == "two"
    assert pair.request("resources/read", {"uri": "invoices://7"}).error
    assert any(it.method == "notifications/tools/list_changed" for it in changes.chunks)


def test_a_clash_is_an_error_that_changes_nothing():
    shop, billing = App("shop"), billing_app()
    shop.tool(lambda: "", name="refund")
    with pytest.raises(Misuse, match="'refund' would be in 'shop' twice"):
        shop.include(billing)
    assert names(Pair(shop)) == ["refund"]
    shop.include(billing, prefix="billing")
    shop.tool(lambda: "", name="billing_audit")
    with pytest.raises(Misuse, match="'billing_audit' would be in 'shop' twice"):
        billing.tool(lambda: "", name="audit")
    with pytest.raises(Misuse, match="twice"):
        shop.tool(lambda: "", name="billing_charge", replace=True)
    with pytest.raises(Misuse, match="include itself"):
        billing.include(shop, prefix="shop")
    assert names(Pair(billing)) == ["charge", "refund"]


class Database:
    def __init__(self, name):
        self.name = name


def test_the_inner_app_gets_the_outer_ones_values_around_and_executor():
    entered = []

    @contextmanager
    def noting(name):
        entered.append(name)
        yield

    billing = App("billing", around=lambda: noting("billing"))
    billing.provide(Database)

    @billing.tool
    def where(database: Database) -> str:
        return f"{database.name} {current_thread().name[:4]}"

    with ThreadPoolExecutor(1, "main") as executor:
        for name in ("east", "west"):
            shop = App(name, around=lambda name=name: noting(name), executor=executor)
            shop.provide(Database, Database(name))
            shop.include(billing)
            assert Pair(shop).call("where").text == f"{name} main"
    assert entered == ["east", "billing", "west", "billing"]


def test_a_client_never_chooses_what_the_outer_app_provides():
    @dataclass
    class User:
        name: str

    def whoami(user: User) -> str:
        return user.name

    shop, before, after = App("shop"), App("before"), App("after")
    before.tool(whoami)
    shop.provide(User, User("ann"))
    with pytest.raises(Misuse, match="client would choose"):
        shop.include(before)
    shop.include(after)
    after.tool(whoami)
    assert Pair(shop).call("whoami").text == "ann"


def test_lifespans_nest():
    events = []

    @contextmanager
    def plain(app):
        events.append(f"enter {app.name}")
        yield
        events.append(f"leave {app.name}")

    @asynccontextmanager
    async def awaited(app):
        with plain(app):
            yield

    shop = App("shop", lifespan=plain)
    shop.include(billing_app(lifespan=awaited), prefix="billing")
    for serve in (Pair, threads.connect):
        with serve(shop):
            assert events == ["enter shop", "enter billing"]
        assert events[2:] == ["leave billing", "leave shop"]
        events.clear()
    with pytest.raises(Misuse, match="before the outer app is served"):
        shop.include(App("late", lifespan=plain))


def test_an_extensions_methods_are_passed_on():
    shop, billing = App("shop"), App("billing")
    Skills(billing, {"refunds/SKILL.md": b"---\nname: refunds\ndescription: How to refund\n---\n"})
    shop.include(billing)
    assert len(Pair(shop).request("skills/list").result["skills"]) == 1


def with_skill(app, name):
    Skills(app, {f"{name}/SKILL.md": f"---\nname: {name}\ndescription: How to do it\n---\n".encode()})
    return app


def test_a_skill_that_the_outer_app_hides_is_hidden_from_the_inner_apps_extension():
    top, shop = App("top"), App("shop")
    top.middleware(lambda ctx: ctx.hide(lambda listed: ctx.principal != "staff"))
    shop.include(with_skill(App("billing"), "refunds"))
    top.include(shop)
    staff, guest = Pair(top, principal="staff"), Pair(top, principal="guest")
    (skill,) = staff.request("skills/list").result["skills"]
    assert guest.request("skills/list").result["skills"] == []
    assert "no skill" in guest.request("skills/get", {"uri": skill["uri"]}).error.message
    assert "no directory" in guest.request("resources/directory/read", {"uri": "skill://refunds"}).error.message


def test_what_the_outer_app_hides_is_named_in_its_own_terms():
    shop, billing = App("shop"), billing_app()
    shop.middleware(lambda ctx: ctx.hide(lambda listed: listed.name == "charge"))
    shop.include(billing, prefix="billing")
    assert Pair(shop).call("billing_charge", amount=1).text == "charge 1 None"


def test_two_apps_with_one_extension_clash_and_change_nothing():
    shop = with_skill(App("shop"), "hours")
    with pytest.raises(Misuse, match="two apps in 'shop' serve 'skills/list'"):
        shop.include(with_skill(billing_app(), "refunds"))
    assert len(Pair(shop).request("resources/list").result["resources"]) == 1


def test_a_gateway_does_not_let_a_hidden_resource_be_followed():
    shop, billing = App("shop"), billing_app()
    billing.middleware(lambda ctx: ctx.hide(lambda listed: ctx.principal != "staff"))
    Gateway(shop)
    shop.include(billing)

    async def agreed(principal):
        async with Pair(shop, principal=principal) as pair:
            listen = pair.listen(resourceSubscriptions=["invoices://7"])
            return listen.chunks[0].params["notifications"].get("resourceSubscriptions", [])

    assert [asyncio.run(agreed(it)) for it in ("staff", "guest")] == [["invoices://7"], []]


@pytest.mark.parametrize("owner", ["top", "shop", "billing"])
def test_an_inner_notification_gets_the_executor_and_values_of_every_app_around_it(owner):
    heard = []
    with ThreadPoolExecutor(1, "main") as executor:
        top, shop, billing = (App(it, executor=executor if it == owner else None) for it in ("top", "shop", "billing"))
        shop.provide(Database, Database("east"))
        shop.include(billing)
        top.include(shop)

        @billing.notification("acme/paid", inline=True)
        def paid(database: Database) -> None:
            heard.append((database.name, current_thread().name[:4]))

        connection = top.connection()
        (event,) = connection.receive_data(b'{"jsonrpc":"2.0","method":"acme/paid"}\n')
        job = top.start(connection, event)
        assert job.mode == "thread"
        complete(job, "the test")
    assert heard == [("east", "main")]


def test_an_inner_app_with_a_store_of_its_own_can_still_notify(tmp_path):
    shop, billing = App("shop"), billing_app(store=f"sqlite:///{tmp_path}/billing.db")
    shop.include(billing)
    listen = Pair(shop).listen(resourceSubscriptions=["invoices://7"])
    billing.resource_changed("invoices://7")
    listen.pair.settle()
    assert listen.chunks[-1].params["uri"] == "invoices://7"


def test_an_inner_async_completion_is_known_to_need_an_event_loop():
    shop, billing = App("shop"), billing_app()
    shop.include(billing)

    @billing.completion("remind", "tone")
    async def tones(value: str) -> list[str]:
        return []

    assert shop.async_handlers == ["completion of 'tone' in 'remind'"]


@pytest.mark.parametrize("declared", ["before", "after"])
def test_an_extensions_notices_can_be_heard_two_apps_out(declared):
    top, shop, billing = App("top"), App("shop"), App("billing")
    billing.declare({"extensions": {"acme/pay": {}}})
    top.include(shop)
    if declared == "after":
        shop.include(billing)
    billing.notice("acme/paid", filter="payments", extension="acme/pay")
    if declared == "before":
        shop.include(billing)
    listen = Pair(top).listen(payments=True)
    billing.notify("acme/paid")
    listen.pair.settle()
    assert listen.chunks[-1].method == "acme/paid"


def test_marked_objects_take_a_prefix_too():
    class Desk:
        @tool
        def borrow(self) -> None: ...

    app = App("library")
    app.include(Desk(), prefix="desk")
    assert names(Pair(app)) == ["desk_borrow"]


def test_an_inner_tool_asks_and_runs_as_a_task(version):
    shop, billing = App("shop"), App("billing")
    tasks = Tasks(billing)

    @billing.tool(task="required")
    def close_books(ctx: Context) -> str:
        return f"{ctx.target} {ctx.confirm('Sure?')} {bool(tasks.current(ctx))}"

    shop.include(billing, prefix="billing")
    with threads.connect(shop, versions=[version], on_elicit=lambda form: True) as client:
        assert client.call_tool("billing_close_books").content[0].text == "close_books True True"
    shop.shared.stop()


@pytest.mark.parametrize("order", list(itertools.permutations(["outer", "inner", "include"])), ids="-".join)
def test_both_apps_may_have_tasks_in_any_order(order):
    apps, tasks = {"outer": App("outer"), "inner": App("inner")}, {}
    for step in order:
        if step == "include":
            apps["outer"].include(apps["inner"])
        else:
            tasks[step] = Tasks(apps[step])

    def is_task(ctx: Context) -> bool:
        return all(it.current(ctx) for it in tasks.values())

    for name, app in apps.items():
        app.tool(is_task, name=name, task="required")
    with Pair(apps["outer"]) as pair:
        assert [pair.call(name).text for name in apps] == ["true", "true"]


def test_errors_name_what_the_caller_called():
    billing, shop = billing_app(), App("shop")
    billing.tool(lambda: 1 / 0, name="split", timeout=5)
    shop.include(billing, prefix="billing")
    pair = Pair(shop)
    assert "Invalid arguments for tool 'billing_charge'" in pair.call("billing_charge", amount="x").text
    assert "prompt 'billing_remind'" in pair.request("prompts/get", {"name": "billing_remind"}).error.message
    assert "Internal error in tool 'billing_split'" in pair.call("billing_split").text
    pair.hold()
    late = pair.call("billing_split")
    pair.advance(6)
    assert late.text.startswith("Tool 'billing_split' was stopped")
