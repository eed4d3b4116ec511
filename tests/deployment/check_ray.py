"""Two replicas on a local Ray cluster that listens on loopback and contacts nothing else."""

import gc
import json
import os
import re
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx2
import pytest
import yaml
from huggingface_hub.constants import HF_HOME

from gramserve.engine import Engine
from gramserve.models import resolve_model
from tests.deployment.installed import (
    DATE,
    MODEL,
    QUESTION,
    ROOT,
    ask,
    client,
    free_port,
    is_healthy,
    run,
    wait_for,
)

# Ray reads these as it is imported. Without the second it binds to the machine's outer address,
# which it learns by opening a socket to a public one.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import ray
from ray import serve

from gramserve.ray_serve import build

CLIENTS = 4


def documented_config(port):
    """The manual's configuration, cut down to two cores."""
    text = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)[1]
    config = yaml.safe_load(text)
    config["http_options"] = {"host": "127.0.0.1", "port": port}
    [application] = config["applications"]
    application["args"] |= {"model": MODEL, "threads": 1, "context": 2048}
    application["deployments"][0]["num_replicas"] = 2
    return yaml.safe_dump(config)


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    resolve_model(MODEL)
    home, port = tmp_path_factory.mktemp("home"), free_port()
    # Without this file Ray probes the clouds' metadata services, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    (home / "serve.yaml").write_text(documented_config(port))
    with pytest.MonkeyPatch.context() as patch, client(port) as http:
        patch.setenv("HOME", str(home))
        patch.setenv("HF_HOME", HF_HOME)
        cluster = ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=2**28)
        try:
            deploy = [Path(sys.executable).with_name("serve"), "run", "--non-blocking"]
            run(*deploy, "--address", cluster.address_info["address"], home / "serve.yaml")
            wait_for(lambda: len(replicas()) == 2 and is_healthy(http))
            yield http
        finally:
            serve.shutdown()
            ray.shutdown()


def replicas():
    """The running replicas by process id. Only the dashboard has a public way to list them."""
    details = serve.context._get_global_client().get_serve_details()
    deployment = details["applications"]["gramserve"]["deployments"].get("gramserve", {})
    return {
        each["pid"]: each for each in deployment.get("replicas", []) if each["state"] == "RUNNING"
    }


def logged_ids(pid):
    [log] = Path(ray._private.worker._global_node.get_logs_dir_path()).glob(f"worker-*-{pid}.err")
    return {f"chatcmpl-{found}" for found in re.findall(r"id=(\w+) POST", log.read_text())}


def assert_both_take_traffic(http):
    with ThreadPoolExecutor(CLIENTS) as pool:
        reply_ids = set(pool.map(ask, [http] * 12))
    first, second = replicas()
    wait_for(lambda: reply_ids & logged_ids(first) and reply_ids & logged_ids(second), 10)


@pytest.mark.parametrize("name", ["port", "host", "thraeds"])
def test_an_argument_that_would_have_no_effect_is_refused(name):
    with pytest.raises(ValueError, match=name):
        build({name: "1"})


def test_both_replicas_take_traffic(http):
    assert_both_take_traffic(http)


def test_a_streamed_reply_obeys_its_constraint(http):
    lines = http.post("/v1/chat/completions", json=QUESTION | {"stream": True}).text.split("\n\n")
    *events, done = (line.removeprefix("data: ") for line in lines if line.startswith("data: "))
    deltas = [json.loads(event)["choices"][0]["delta"] for event in events]
    assert done == "[DONE]"
    assert re.fullmatch(DATE, "".join(delta.get("content") or "" for delta in deltas))


def test_a_stream_arrives_while_it_runs_and_stops_when_its_client_leaves(http):
    def running():
        """Each scrape reaches one of the replicas."""
        return any("gramserve_running 1.0" in http.get("/metrics").text for _ in range(12))

    body = QUESTION | {"regex": r"(\d,){900}", "stream": True}
    stream = partial(http.stream, "POST", "/v1/chat/completions", json=body)
    with stream() as first, stream() as second:  # one each, or scrapes would go to the idle replica
        readers = [response.iter_lines() for response in (first, second)]
        assert all(any(re.search(r'"content":"\d', line) for line in lines) for lines in readers)
        assert running()
    wait_for(lambda: not running(), 10)


def test_replicas_share_stored_responses(http):
    body = {"input": "Hi", "max_output_tokens": 1}
    first = http.post("/v1/responses", json=body).json()

    def go_on(_):
        reply = http.post("/v1/responses", json=body | {"previous_response_id": first["id"]})
        assert http.get(f"/v1/responses/{reply.json()['id']}").json() == reply.json()
        return f"chatcmpl-{reply.headers.get_list('x-request-id')[0]}"

    with ThreadPoolExecutor(CLIENTS) as pool:
        request_ids = set(pool.map(go_on, range(12)))
    wait_for(lambda: all(request_ids & logged_ids(pid) for pid in replicas()), 10)
    logs = Path(ray._private.worker._global_node.get_logs_dir_path()).rglob("*.*")
    assert [log.name for log in logs if first["id"].encode() in log.read_bytes()] == []


def test_a_refusal_keeps_its_shape(http):
    response = http.post("/v1/chat/completions", json=QUESTION | {"regex": "("})
    assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_constraint")


def test_new_requests_succeed_while_a_killed_replica_is_replaced(http):
    answered, failed, stop = [], [], threading.Event()

    def load():
        while not stop.is_set():
            sent = time.monotonic()
            try:
                ask(http)
                answered.append((sent, time.monotonic()))
            except httpx2.HTTPError:
                failed.append(sent)

    victim = min(replicas())
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(load) for _ in range(CLIENTS)]
        try:
            wait_for(lambda: len(answered) >= CLIENTS)
            os.kill(victim, signal.SIGKILL)
            killed = time.monotonic()
            wait_for(lambda: len(replicas().keys() - {victim}) == 2)
            replaced = time.monotonic()
        finally:
            stop.set()
    for finished in clients:
        finished.result()
    meanwhile = sum(killed < sent and ended < replaced for sent, ended in answered)
    print(f"Replaced in {replaced - killed:.0f} s: {meanwhile} answered, {len(failed)} lost.")
    assert meanwhile
    assert all(sent < killed for sent in failed)
    assert_both_take_traffic(http)


def test_a_replica_whose_engine_has_stopped_is_replaced(http):
    def stop_engine(actor):
        gc.unfreeze()  # frozen objects are not listed
        next(each for each in gc.get_objects() if type(each) is Engine).drain(0)

    victim, replica = min(replicas().items())
    ray.get(ray.get_actor(replica["actor_name"], "serve").__ray_call__.remote(stop_engine))
    wait_for(lambda: len(replicas().keys() - {victim}) == 2)
    ask(http)
