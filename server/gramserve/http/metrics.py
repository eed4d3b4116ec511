"""What /metrics reports. Each app has its own registry, so several can share a process."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gramserve.runtime import Encoder, Runtime

_SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)


class Metrics:
    def __init__(self, runtime: Runtime | Encoder) -> None:
        self.registry = CollectorRegistry()
        self.registry.register(_RuntimeCollector(runtime))
        ProcessCollector(registry=self.registry)

        self.requests = self._counter("requests", "Requests answered.", "route", "status")
        self.errors = self._counter("errors", "Errors sent, in mid-stream too.", "code")
        self.request_seconds = self._histogram("request", "A generating request, whole.")
        self.queue_seconds = self._histogram("queue", "The wait for a slot.")
        self.first_token_seconds = self._histogram("first_token", "From arrival to first text.")
        compile_seconds = self._histogram("compile", "Compiling one constraint.")
        if isinstance(runtime, Runtime):
            runtime.grammars.on_compiled = compile_seconds.observe

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"gramserve_{name}", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str) -> Histogram:
        name = f"gramserve_{name}_seconds"
        return Histogram(name, meaning, buckets=_SECONDS, registry=self.registry)


class _RuntimeCollector(Collector):
    """Reads the runtime's own counts at each scrape, which keeps Prometheus out of the engine."""

    def __init__(self, runtime: Runtime | Encoder) -> None:
        self._runtime = runtime

    def collect(self) -> Iterator[Metric]:
        lookups = CounterMetricFamily(
            "gramserve_grammar_cache", "Look-ups of compiled grammars.", labels=["result"]
        )
        if isinstance(self._runtime, Runtime):
            for result, count in self._runtime.grammars.lookups.items():
                lookups.add_metric([result], count, created=self._runtime.created)
        yield lookups

        stats = self._runtime.engine.stats()
        for name, meaning, level in (
            ("waiting", "Replies that wait for a slot.", stats.waiting),
            ("running", "Replies being generated.", stats.running),
            ("slots", "Replies that can be generated at once.", stats.parallel),
            ("cached_prefixes", "Prompts held in the prefix cache.", stats.cached_prefixes),
        ):
            yield GaugeMetricFamily(f"gramserve_{name}", meaning, level)

        for name, meaning, ram, disk in (
            (
                "prefixes",
                "Prompts saved outside the KV pool.",
                stats.ram_prefixes,
                stats.disk_prefixes,
            ),
            ("bytes", "The size of the saved prompts.", stats.ram_bytes, stats.disk_bytes),
        ):
            saved = GaugeMetricFamily(f"gramserve_saved_{name}", meaning, labels=["tier"])
            saved.add_metric(["ram"], ram)
            saved.add_metric(["disk"], disk)
            yield saved

        restored = CounterMetricFamily(
            "gramserve_restored_tokens", "Tokens that saved prompts gave.", labels=["tier"]
        )
        restored.add_metric(["ram"], stats.ram_tokens)
        restored.add_metric(["disk"], stats.disk_tokens)
        yield restored

        tokens = CounterMetricFamily("gramserve_tokens", "Tokens, by kind.", labels=["kind"])
        tokens.add_metric(["prompt"], stats.prompt_tokens)
        tokens.add_metric(["cached"], stats.cached_tokens)
        tokens.add_metric(["forced"], stats.forced_tokens)
        tokens.add_metric(["drafted"], stats.drafted_tokens)
        tokens.add_metric(["sampled"], stats.sampled_tokens)
        yield tokens

        for name, meaning, total in (
            ("rejected_drafts", "Drafted tokens that were wrong.", stats.rejected_drafts),
            ("preemptions", "Replies set aside for lack of KV cells.", stats.preemptions),
            ("evictions", "Prefixes that left the KV pool.", stats.evictions),
            ("steps", "Engine steps.", stats.steps),
            ("step_seconds", "Time in steps, decode and masks included.", stats.step_seconds),
            ("decode_seconds", "Time in the model.", stats.decode_seconds),
            ("mask_seconds", "Time on token masks.", stats.mask_seconds),
            ("copy_seconds", "Time saving and restoring prompts.", stats.copy_seconds),
        ):
            yield CounterMetricFamily(f"gramserve_{name}", meaning, total)
