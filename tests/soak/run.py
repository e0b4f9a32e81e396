"""One seed, played and checked."""

import gc

from crux_cloud.testing import Faults, LocalCloud
from crux_cloud.testing._account import requests as local_requests
from tests.soak.checker import Checker
from tests.soak.scenario import generate
from tests.soak.tenants.maps import with_small_pages
from tests.soak.world import World


def tune_for_many_seeds():
    """The garbage collector and botocore's check of each request's types take a third of the time.

    The seeds among the tests still run with that check.
    """
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    local_requests.validate_parameters = lambda *_: None


def run_seed(seed):
    """Returns the cloud, for its trace and counts. A violation raises, with the seed and the trace."""
    scenario, requests = generate(seed), []
    world = World(scenario)
    parameters = {"Auth": "ApiKey"} if scenario.has_keys else None
    with with_small_pages(), LocalCloud(world.app, faults=Faults.only(seed), parameters=parameters) as cloud:

        def watch(request, send):
            payload = world.emitting.get(cloud._simulator.scheduler.current.invocation)
            world.people.watch(request)
            reply = send()
            waiters = [item for item in reply.get("Items", ()) if item.get("kind") == {"S": "waiter"}]
            is_an_erasures = (
                request.operation == "Scan" and request.function == "worker" and "Segment" in request.params
            )
            requests.append(
                (
                    "an erasure's scan" if is_an_erasures else request.operation,
                    payload and waiters and (payload, waiters),
                )
            )
            return reply

        with cloud.intercept(watch):
            world.play(cloud, scenario)
        Checker(world, scenario, requests).check()
    return cloud, len(requests)
