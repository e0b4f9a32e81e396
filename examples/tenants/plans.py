"""Give paying tenants their exports sooner, and more of them at once, from the moment that they upgrade."""

from crux_cloud import App, Step

app = App("plans")
paying: set[str] = set()

renderers = app.limit("renderers", concurrency=4)
exports = app.limit("exports", concurrency=1)


def upgrade(tenant: str) -> None:
    paying.add(tenant)
    exports.set(tenant, concurrency=4)


def downgrade(tenant: str) -> None:
    paying.discard(tenant)
    exports.reset(tenant)


@app.workflow(
    "export",
    limit=[exports.per(lambda tenant: tenant), renderers],
    priority=lambda tenant: "10m" if tenant in paying else 0,
)
def export(step: Step, _tenant: str) -> None:
    step.sleep("render", "10s")


def main() -> None:
    from crux_cloud.testing import LocalCloud  # A deployed function doesn't carry it.

    def busy_morning(plan: str) -> None:
        for number in range(40):
            export.trigger(f"free-{number}")
        cloud.advance("1s")
        ids = [export.trigger("acme").id for _ in range(4)]
        cloud.advance("5m")
        runs = map(app.runs.get, ids)
        waits = [(run.steps[0].started_at - run.created_at).total_seconds() for run in runs if run]
        print(f"On the {plan} plan, acme's exports wait {', '.join(f'{wait:.0f}' for wait in waits)} s.")

    with LocalCloud(app) as cloud:
        busy_morning("free")
        upgrade("acme")
        busy_morning("paid")


if __name__ == "__main__":
    main()
