"""One process of uvicorn or gunicorn."""


def host(app, interface, port, **options):
    if interface == "asgi":
        import uvicorn

        from sansio_mcp_adapters.asgi import asgi

        return uvicorn.run(
            asgi(app, **options), port=port, loop="uvloop", http="httptools", log_level="warning", access_log=False
        )
    from gunicorn.app.base import BaseApplication

    from sansio_mcp_adapters.wsgi import wsgi

    class Gunicorn(BaseApplication):
        def load_config(self):
            for key, value in {"bind": f"127.0.0.1:{port}", "threads": 2, "loglevel": "warning"}.items():
                self.cfg.set(key, value)

        def load(self):
            return wsgi(app, **options)

    return Gunicorn().run()
