"""What /metrics reports. No registry is global, so several apps can share a process."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, exposition
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gramserve.runtime import Encoder, Runtime

_SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)

Families = list[Metric]


class RequestMetrics:
    """Of the requests to one model."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = self._counter("requests", "Requests answered.", "route", "status")
        self.errors = self._counter("errors", "Errors sent, in mid-stream too.", "code")
        self.request_seconds = _histogram("request", "A generating request, whole.", registry)
        self.queue_seconds = _histogram("queue", "The wait for a slot.", registry)
        self.first_token_seconds = _histogram(
            "first_token", "From arrival to first text.", registry
        )

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"gramserve_{name}", meaning, labels, registry=self.registry)


def model_registry(runtime: Runtime | Encoder) -> CollectorRegistry:
    """What only the process that holds the model can tell."""
    registry = CollectorRegistry()
    registry.register(_RuntimeCollector(runtime))
    ProcessCollector(registry=registry)
    compile_seconds = _histogram("compile", "Compiling one constraint.", registry)
    if isinstance(runtime, Runtime):
        runtime.grammars.on_compiled = compile_seconds.observe
    return registry


def process_families() -> Families:
    return list(ProcessCollector(registry=None).collect())


def load_families(is_loaded: bool, loads: int, failures: int) -> Families:
    return [
        GaugeMetricFamily("gramserve_loaded", "1 while the model is loaded.", is_loaded),
        CounterMetricFamily("gramserve_loads", "Times that the model has loaded.", loads),
        CounterMetricFamily("gramserve_failures", "Failed loads, and deaths.", failures),
    ]


def as_text(parts: Iterable[tuple[str, Iterable[Metric]]]) -> bytes:
    """Each part's samples get its name as the label `model`, unless that is empty."""
    merged: dict[str, Metric] = {}
    for model, families in parts:
        label = {"model": model} if model else {}
        for each in families:
            family = merged.setdefault(each.name, Metric(each.name, each.documentation, each.type))
            family.samples += [
                sample._replace(labels=sample.labels | label) for sample in each.samples
            ]
    return exposition.generate_latest(_Collected(merged.values()))


def _histogram(name: str, meaning: str, registry: CollectorRegistry) -> Histogram:
    return Histogram(f"gramserve_{name}_seconds", meaning, buckets=_SECONDS, registry=registry)


@dataclass
class _Collected(Collector):
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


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
