"""Price a basket from a supplier's API, side by side, and again the next day. It needs `httpx`."""

import asyncio
from decimal import Decimal

import httpx
from pydantic import BaseModel

from crux_cloud import App, AsyncStep, Retry

app = App("catalog")
# Every async step of a process runs on one event loop, so they can all share this client and its connections.
http = httpx.AsyncClient(base_url="http://127.0.0.1:8080", timeout=10)


class Price(BaseModel):
    amount: Decimal


@app.step(retries=Retry(attempts=5, on=httpx.HTTPError))
async def fetch_price(product: str) -> Price:
    response = await http.get(f"/prices/{product}")
    return Price.model_validate(response.raise_for_status().json())


async def total(products: list[str]) -> Decimal:
    prices = await asyncio.gather(*map(fetch_price, products))
    return sum((price.amount for price in prices), Decimal(0))


@app.workflow("price-change")
async def price_change(step: AsyncStep, products: list[str]) -> Decimal:
    before = await total(products)
    await step.sleep("overnight", "1d")
    return await total(products) - before
