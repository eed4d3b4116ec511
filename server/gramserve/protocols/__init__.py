"""The wire formats, one folder each: JSON in, a `Job` out; events in, JSON out. No I/O.

A folder has a request model, whose `job` method makes the job, and a `Writer` of the reply. None
imports another. What they share is here: `body` parses and validates, and `tolerance` judges
unknown fields. `fields`, `constraints`, `formats`, `conversation`, `tools` and `thinking` are the
common request fields. `replies` and `errors` go out.
"""
