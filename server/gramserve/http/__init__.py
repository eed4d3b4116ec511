"""The door for HTTP clients: FastAPI and uvicorn.

A request passes `context`, `playground` and `access`, in that order, and then its route in `app`.
A route takes its model from `served`. `bodies` reads and sends its bytes, and `server`
runs all that on a socket.
"""
