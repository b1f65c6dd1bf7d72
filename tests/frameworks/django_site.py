"""The settings and WSGI application around docs/examples/in_django.py. As a script, it fills the database."""

import os

from django.conf import settings
from django.core.wsgi import get_wsgi_application

settings.configure(
    SECRET_KEY=os.environ["SECRET_KEY"],
    ALLOWED_HOSTS=[".example.com", "127.0.0.1"],
    ROOT_URLCONF="in_django",
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["DATABASE"]}},
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions"],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
)
application = get_wsgi_application()

if __name__ == "__main__":
    from django.contrib.auth.models import Group, User
    from django.core.management import call_command
    from django.test import Client

    call_command("migrate", verbosity=0)
    Group.objects.bulk_create(Group(name=name) for name in ("red", "green", "blue"))
    browser = Client()
    browser.force_login(User.objects.create_superuser("admin"))
    print(browser.cookies["sessionid"].value)
