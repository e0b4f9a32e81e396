"""moto, mended. Nothing outside this package imports it, and nothing here changes it outside a cloud.

moto keeps the data, parses expressions and serves every AWS operation but those on items. For those it
copies or sorts the whole table, isn't atomic, and accepts much that AWS refuses, so they are answered here.
"""

from .account import Account
from .limits import Refusal
from .sqs import Feeding, answer_for_fed
from .table import Change

__all__ = ["Account", "Change", "Feeding", "Refusal", "answer_for_fed"]
