"""A browser that follows redirects and keeps cookies. As a program, it is what $BROWSER names."""

import sys
import urllib.request
from urllib.error import HTTPError


def browse(url, stop_at=None):
    """Returns the address that begins with `stop_at`, without going there."""

    class Stop(urllib.request.HTTPRedirectHandler):
        def redirect_request(self, *args):
            return None if stop_at and args[-1].startswith(stop_at) else super().redirect_request(*args)

    opener = urllib.request.build_opener(Stop, urllib.request.HTTPCookieProcessor, urllib.request.ProxyHandler({}))
    try:
        opener.open(url).close()
    except HTTPError as stopped:
        with stopped:
            assert stopped.status in (302, 303), stopped.read()
            return stopped.headers["location"]


if __name__ == "__main__":
    browse(sys.argv[1])
