"""Apps with one limit, whose settings a test can change between deploys."""

from crux_cloud import App


def version(started, level="run", name="l", *, is_used=True, key=None, **settings):
    app = App("test")
    limit = app.limit(name, **settings) if settings else None
    used = (limit.per(key) if key else limit) if limit and is_used else None
    start = app.step(name="start", limit=used if level == "step" else None)(lambda n: started.append(n))

    @app.workflow("w", limit=used if level == "run" else None)
    def body(step, n):
        start(n)
        step.wait_for_event("go", "go", match={"n": n})

    return app, body


def held_back(local_cloud, started, count=6, level="run", **settings):
    app, workflow = version(started, level, **settings)
    cloud = local_cloud(app)
    for number in range(count):
        workflow.trigger(number)
    cloud.drain()
    return app, cloud


def family(slots):
    app = App("test")
    limit = app.limit("l", concurrency=slots)
    child = app.workflow("child", limit=limit)(lambda step, nap: step.sleep("nap", nap))
    return app, child, app.workflow("parent", limit=limit)(lambda step, _: step.invoke("child", child, 1))
