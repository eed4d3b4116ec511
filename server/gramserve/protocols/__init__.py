"""The wire formats, one folder each: JSON in, a `Job` out; events in, JSON out. No I/O.

A folder has a request model, whose `job` method makes the job, and a `Writer` of the reply. None
imports another. What they share is here: `body` parses and validates, `fields`, `constraints`
and `formats` are the common request fields, and `replies` and `errors` go out.
"""
