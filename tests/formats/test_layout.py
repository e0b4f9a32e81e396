"""Each stored field's name, and what its absence means. A line may be added to layout.txt, but none may change."""

from dataclasses import MISSING, fields
from pathlib import Path

from crux_cloud._background.bookmark import SweepProgress
from crux_cloud._background.retention import RetentionRound
from crux_cloud._codec.exact import RECORDS
from crux_cloud._store.dynamodb.records import Record, layout_of
from crux_cloud._store.events.channels import Shape

# Stored items may still have these, so no new field may take their names.
NO_LONGER_READ = ["finding.root = False", "finding.words = frozenset()", "line.key = ''", "run.checks = 0"]


def layout():
    yield from NO_LONGER_READ
    kinds = {kind.kind: kind for kind in Record.__subclasses__()}
    for label, kind in (kinds | {"shape": Shape, "retention": RetentionRound, "sweep": SweepProgress}).items():
        for name, field in layout_of(kind).items():
            yield f"{label}.{name}" + ("" if field.absent is MISSING else f" = {field.absent!r}")
    for kind, tag in RECORDS.items():
        yield from (f"{tag}.{field.name}" for field in fields(kind))


def test_no_stored_name_or_default_has_changed():
    assert sorted(layout()) == Path(__file__).with_name("layout.txt").read_text().splitlines()
