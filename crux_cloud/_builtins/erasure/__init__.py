"""Erasure: finding whose data each run and event holds, and removing one person's.

These words are used throughout the package, most of them also for stored items:

- A *subject* is a run, an event or a state machine instance's data.
- A *judgement* says that a subject has the person's data. The subject is *owned* if it is that person's alone, and
  otherwise *shared*. A subject that has none of the data gets no judgement.
- A *lead* is the id of a subject that has yet to be judged. A *root* is a subject that the caller asked to have erased.
- A *wave* is one level of the breadth-first search: judging one wave's leads turns up the leads of the next.
- An *edge* points from a cause to a subject that may have come of it. A scan of the table stores the edges.
- A *round* is one search, followed by the erasing of what it found. The last round confirms that nothing is new.
- The person's *strings* are the texts in the erased data, by which a copy is recognised where nothing names its owner.
- The *worklist* is the job's own items: its leads, judgements, edges and notes. They are deleted when the job ends.
- The *leftovers* are copies of the judgements that stay after the job, for the next erasure with the same match.
"""

from .phases import erase_a_page
from .searching import read_a_page

__all__ = ["erase_a_page", "read_a_page"]
