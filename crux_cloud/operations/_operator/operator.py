"""All the operations, in one class."""

from __future__ import annotations

from .bulk import BulkOperations
from .clock import ClockOperations
from .events import EventOperations
from .health import HealthOperations
from .jobs import JobOperations
from .keys import KeyOperations
from .limits import LimitOperations
from .machines import MachineOperations
from .overview import OverviewOperations
from .runs import RunOperations
from .schedules import ScheduleOperations
from .search import SearchOperations


class Operator(
    OverviewOperations,
    SearchOperations,
    RunOperations,
    BulkOperations,
    EventOperations,
    MachineOperations,
    JobOperations,
    LimitOperations,
    KeyOperations,
    ScheduleOperations,
    HealthOperations,
    ClockOperations,
):
    """Everything that the dashboard and the command line can see and do in a stack.

    Each public method is an operation. It takes JSON values and returns a JSON object, so it is the same in process
    and over HTTP.
    """


OPERATIONS = tuple(name for name in dir(Operator) if not name.startswith("_"))
