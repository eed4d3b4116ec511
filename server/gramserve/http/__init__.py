"""The door for HTTP clients: FastAPI and uvicorn.

A request passes `context`, `playground` and `access`, in that order, then its route in `routes`.
`app` puts those together, and `server` runs them on a socket.
"""
