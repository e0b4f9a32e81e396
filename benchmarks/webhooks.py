"""Payloads that look like webhook bodies: an invoice with its lines, with random ids, names, amounts and times."""

import json
import string

_WORDS = """annual basic bundle business cable charge classic compact credit custom delivery digital extended extra
family fibre gift handling hosting international large licence maintenance medium mobile monthly network organic outdoor
overage plan portable premium priority professional rental replacement seat service setup shipping small standard
storage subscription support team transfer trial upgrade usage warranty wireless"""


def invoice(chance, size):
    """Of at least `size` bytes of compact JSON, and less than a line more."""

    def id_(prefix, length=24):
        return f"{prefix}_{''.join(chance.choices(string.ascii_letters + string.digits, k=length))}"

    def words(count):
        return " ".join(chance.choices(_WORDS.split(), k=count))

    def time():
        return 1_790_000_000 + chance.randrange(10**7)

    def line():
        return {
            "id": id_("il"),
            "object": "line_item",
            "amount": chance.randrange(100, 500_000),
            "currency": "eur",
            "description": words(5).capitalize(),
            "quantity": chance.randrange(1, 50),
            "period": {"start": time(), "end": time()},
            "price": {
                "id": id_("price"),
                "product": id_("prod", 14),
                "nickname": words(2),
                "recurring": chance.random() < 0.5,
            },
            "subscription_item": id_("si", 14),
            "tax_amounts": [{"amount": chance.randrange(10**5), "inclusive": False, "tax_rate": id_("txr")}],
            "metadata": {"order_line": f"{chance.getrandbits(128):032x}"},
        }

    body = {
        "id": id_("in"),
        "object": "invoice",
        "created": time(),
        "customer": id_("cus", 14),
        "customer_email": f"{words(2).replace(' ', '.')}@example.com",
        "hosted_invoice_url": f"https://invoice.example.com/i/{id_('acct', 16)}/{id_('live', 90)}",
        "payment_intent": id_("pi"),
        "status": "paid",
        "lines": [],
    }
    while len(json.dumps(body, separators=(",", ":"))) < size:
        body["lines"].append(line())
    return body
