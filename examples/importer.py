"""Import each tenant's contacts from a CRM that allows 12 calls a minute for each tenant."""

import json
from urllib.parse import quote
from urllib.request import urlopen

from pydantic import BaseModel

from crux_cloud import App, Event, Step

app = App("importer")
CRM = "http://127.0.0.1:8080"
contacts: set[tuple[str, str]] = set()


class Request(BaseModel):
    tenant: str
    book: str


class Page(BaseModel):
    names: list[str]
    has_more: bool


requested = app.signal("import.requested", Request)
imports = app.limit("imports", concurrency=2)
# A little under the CRM's own limit, since calls take different times to reach it.
crm = app.limit("crm", rate="10/m")


@app.step(limit=crm.per(lambda request, _number: request.tenant), retries=5)
def fetch(request: Request, number: int) -> Page:
    with urlopen(f"{CRM}/{quote(request.tenant)}/{quote(request.book)}?page={number}", timeout=10) as response:
        return Page.model_validate(json.load(response))


@app.step
def save(tenant: str, names: list[str]) -> None:
    contacts.update((tenant, name) for name in names)


@app.workflow("import", on=requested, limit=imports.per(lambda event: event.payload.tenant))
def import_book(_step: Step, event: Event[Request]) -> int:
    pages, has_more = 0, True
    while has_more:
        page = fetch(event.payload, pages)
        save(event.payload.tenant, page.names)
        pages, has_more = pages + 1, page.has_more
    return pages


def main() -> None:
    from io import BytesIO
    from unittest.mock import patch

    from crux_cloud.testing import LocalCloud  # A deployed function doesn't carry it.

    def crm_stand_in(url: str, timeout: float) -> BytesIO:
        print(f"{(cloud.now - began).total_seconds():3.0f} s  GET {url.removeprefix(CRM)}")
        return BytesIO(Page(names=[url], has_more=not url.endswith("page=2")).model_dump_json().encode())

    with LocalCloud(app) as cloud, patch(f"{__name__}.urlopen", crm_stand_in):
        began = cloud.now
        for tenant in ("acme", "zenith"):
            requested.publish(Request(tenant=tenant, book="leads"))
            cloud.advance("1s")
        cloud.advance("1m")
        print(f"Imported {len(contacts)} contacts.")


if __name__ == "__main__":
    main()
