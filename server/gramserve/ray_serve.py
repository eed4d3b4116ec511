"""The server as Ray Serve replicas. Each has its own engine; Ray routes, checks and replaces."""

from functools import partial
from typing import Any, cast

import ray
from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from gramserve import process
from gramserve.backend.load import DEFAULT_PARALLEL
from gramserve.http.app import create_app
from gramserve.http.store import Store
from gramserve.runtime import load_model
from gramserve.settings import Settings

__all__ = ["build"]


def build(args: dict[str, Any]) -> "serve.Application":
    """Ray Serve's application builder. `args` are the flags of `gramserve serve`, by name."""
    if args.keys() & {"host", "port"}:
        raise ValueError("Ray's proxy listens for the replicas: set host and port in http_options.")
    settings = Settings(**args)
    if len(settings.models) > 1:
        raise ValueError("A replica serves one model: give each its own application.")
    deployment = serve.deployment(
        serve.ingress()(_Replica),
        name="gramserve",
        ray_actor_options={"num_cpus": settings.threads or 1},
        # Other requests wait in Ray, where any replica can take them and none can lose them.
        max_ongoing_requests=settings.parallel or DEFAULT_PARALLEL,
        max_queued_requests=settings.max_queue,
        graceful_shutdown_timeout_s=settings.drain_seconds,
        health_check_period_s=2,
    )
    store = serve.deployment(_OneStore, name="store", ray_actor_options={"num_cpus": 0})
    return deployment.bind(settings, store.bind(settings))


class _OneStore:
    """Ray routes by load, so a conversation's next turn may reach any replica."""

    def __init__(self, settings: Settings) -> None:
        self._store = Store(settings.store)

    async def __call__(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return await getattr(self._store, method)(*args, **kwargs)


class _RemoteStore:
    """Has the methods of a `Store`."""

    def __init__(self, handle: "DeploymentHandle[Any]") -> None:
        self._handle = handle

    def __getattr__(self, method: str) -> Any:
        return partial(self._handle.remote, method)


class _Replica:
    def __init__(self, settings: Settings, store: "DeploymentHandle[Any]") -> None:
        process.set_up_logging(settings.log_level, "%(message)s")
        # Ray does not confine a replica to its share, and too many threads are very slow.
        cpus = ray.get_runtime_context().get_assigned_resources().get("CPU", 1)
        threads = settings.threads or max(1, int(cpus))
        self._runtime = load_model(settings.model_copy(update={"threads": threads}))
        self._app = create_app(self._runtime, settings, cast(Store, _RemoteStore(store)))
        process.tune_for(self._runtime.engine)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._app

    def check_health(self) -> None:
        health = self._runtime.engine.health()
        if health != "ok":
            raise RuntimeError(f"the engine is {health}")

    def __del__(self) -> None:
        if hasattr(self, "_runtime"):  # Ray also calls this after a failed start
            self._runtime.close()
