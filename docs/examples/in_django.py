"""A Django project's URLconf."""

from django.conf import settings
from django.contrib.auth.models import Group
from django.db import transaction
from django.http import HttpResponse
from django.urls import re_path
from django.views.decorators.csrf import csrf_exempt

from sansio_mcp import App, Context, ToolError
from sansio_mcp_adapters.view import view

app = App("groups", secret=settings.SECRET_KEY, around=transaction.atomic)


@app.tool
def delete_groups(names: list[str], ctx: Context) -> str:
    """Delete all of these groups, or none."""
    if not ctx.request.user.has_perm("auth.delete_group"):
        raise ToolError("You may not delete groups.")
    if not ctx.confirm(f"Delete {', '.join(names)}?"):
        raise ToolError("Not confirmed.")
    for name in names:
        if not Group.objects.filter(name=name).delete()[0]:
            raise ToolError(f"There is no group {name}.")  # the transaction is rolled back
    return f"Deleted by {ctx.request.user}."


mcp = view(app, allowed_hosts=settings.ALLOWED_HOSTS)


@csrf_exempt  # the checks on Origin and Content-Type do that job
def handle(request):
    url = request.build_absolute_uri()
    reply = mcp(request.method, url, request.headers, request.body, principal=request.user.pk, request=request)
    return HttpResponse(reply.body, status=reply.status, headers=reply.headers)


urlpatterns = [re_path(r"^mcp/?$", handle)]
