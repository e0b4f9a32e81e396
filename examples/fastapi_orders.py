"""Emit from a FastAPI service, so that a request which is sent twice starts one run. It needs fastapi and httpx."""

from functools import cache
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException
from pydantic import BaseModel

from crux_cloud import App, AsyncClient, CruxError, Event, Step

# The web service. It needs none of the workflows' code.
api = FastAPI()


class Order(BaseModel):
    id: str
    quantity: int


@cache
def shop() -> AsyncClient:
    return AsyncClient(stack="shop")


@api.post("/orders", status_code=202)
async def place_order(
    order: Order,
    idempotency_key: Annotated[str, Header(pattern=r"^[A-Za-z0-9_-]{1,100}$")],
    client: Annotated[AsyncClient, Depends(shop)],
) -> dict[str, bool]:
    try:
        receipt = await client.emit("order.placed", order, idempotency_key=idempotency_key)
    except CruxError as error:
        if error.code == "idempotency_conflict":
            raise HTTPException(409, "That key was used for another order.") from error
        if error.transient:
            raise HTTPException(503, "Send it again, with the same key.") from error
        raise
    return {"duplicate": receipt.duplicate}


# The app, which is deployed as the stack "shop".
app = App("shop")


@app.workflow("fulfil", on="order.placed")
def fulfil(step: Step, event: Event) -> None:
    step.run("ship", print, f"Shipping order {event.payload['id']}")


def main() -> None:
    from fastapi.testclient import TestClient

    from crux_cloud.testing import LocalCloud  # A deployed function doesn't carry it.

    with LocalCloud(app) as cloud, TestClient(api) as browser:
        api.dependency_overrides[shop] = lambda: cloud.async_client()
        for quantity in (1, 1, 2):
            order = {"id": "A1", "quantity": quantity}
            response = browser.post("/orders", json=order, headers={"Idempotency-Key": "cart-7"})
            print(f"POST /orders {order} → {response.status_code} {response.text}")
        cloud.drain()


if __name__ == "__main__":
    main()
