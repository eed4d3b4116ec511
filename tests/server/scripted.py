"""A backend that says what a test tells it to, behind the same protocols as llama.cpp's.

    model = ScriptedModel("Hello there.")
    engine = Engine(model.backend)
    model.script = '{"a": 1}'                         # every later reply
    model.script = lambda prompt, reply: "Hi."        # the whole reply wanted, by prompt
    model.script = lambda prompt, reply: {"a": 0.7, END: 0.3}  # the next token's distribution

Once a mask pushes a reply off its script, the model prefers to close what is open and stop.
Logits depend only on what a slot really holds, so a mistake in the KV bookkeeping shows in the
reply. A prompt is known by having gone through the tokenizer; `prompts` lists their texts.

Faults: `before_decode(spans)` and `before_sample(prompt, token)` may raise or block, and the
latter may return another token. `pause()` and `resume()` hold the engine inside `decode`.
"""

import json
import math
import threading
import time
from collections import Counter

import numpy as np

from gramserve.backend.interface import Backend, NoTokenAllowed
from gramserve.backend.tokenizer import Lexicon, SegmentTokenizer

END = "<|im_end|>"
CONTROL = ("<|endoftext|>", "<|im_start|>", END)
CHATML = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WORDS = """the a an and of to in is it you that for on with are was be this have from or not what
    Hello hello world there yes no true false null name age city arguments system user assistant
    tool call think weather Paris answer function one two three red green blue""".split()  # noqa: SIM905
FRAGMENTS = [
    *['{"', '":', '",', '"}', ' "', ' {"', "}}", "},", "[]", "{}", "</", '">', ">\n", "\n\n", "  "],
    *["th", "he", "in", "er", "an", "re", "on", "at", "en", "ing", "ion", "ed", "es", "10", "20"],
    *["é", "中"],
]


class WouldAbort(BaseException):
    """Where llama.cpp would kill the process or corrupt a reply. No handler may hide it."""


def require(condition, what):
    if not condition:
        raise WouldAbort(what)


class ScriptedTokenizer(SegmentTokenizer):
    """The real segment logic over a small vocabulary: bytes, words, longest match first."""

    def __init__(self, chat_template, control, user_defined, ends, tool_use_template=None):
        control = list(dict.fromkeys([*CONTROL, *control, *ends]))
        plain = dict.fromkeys([*WORDS, *(f" {word}" for word in WORDS), *FRAGMENTS, *user_defined])
        texts = [text.encode() for text in [*control, *plain]]
        self.pieces = list(dict.fromkeys(texts + [bytes([byte]) for byte in range(256)]))
        self.ids = {piece: token for token, piece in enumerate(self.pieces)}
        self.end_ids = frozenset(self.ids[end.encode()] for end in (END, *ends))
        self.encoded = {}  # tokens -> text
        self._controls = len(control)
        self._longest = max(map(len, self.pieces))
        super().__init__(
            Lexicon(
                pieces=self.pieces,
                tokenize=self._longest_first,
                control={text: self.ids[text.encode()] for text in control},
                user_defined={text: self.ids[text.encode()] for text in user_defined},
                end_ids=self.end_ids,
                bos=0,
                eos=self.ids[END.encode()],
                chat_template=chat_template,
                tool_use_template=tool_use_template,
            )
        )

    def encode(self, segments, *, add_bos=False):
        tokens = super().encode(segments, add_bos=add_bos)
        self.encoded.pop(tuple(tokens), None)
        self.encoded[tuple(tokens)] = "".join(segment.text for segment in segments)
        return tokens

    def starts(self, data):
        """The tokens that `data` starts with, longest first."""
        heads = (data[:length] for length in range(min(len(data), self._longest), 0, -1))
        return [self.ids[head] for head in heads if head in self.ids]

    def _longest_first(self, text):
        data, tokens, at = text.encode(), [], 0
        while at < len(data):
            options = self.starts(data[at : at + self._longest])
            tokens.append(next(token for token in options if token >= self._controls))
            at += len(self.pieces[tokens[-1]])
        return tokens


class Cell:
    def __init__(self, token):
        self.token = token
        self.overwritten = False


def cpu(spans):
    return 0.00055 + 0.00045 * sum(len(span.tokens) for span in spans)


def gpu(spans):
    return 0.001 + 0.000005 * sum(len(span.tokens) for span in spans)


class ScriptedModel:
    """The context. `memory` is "full", "recurrent", or a sliding window's length.

    `cost` gives the seconds that a batch is said to have taken, so that no plan depends on a clock.
    """

    def __init__(
        self,
        script="",
        *,
        size=4096,
        parallel=4,
        slots=None,
        max_batch=256,
        memory="full",
        rollback=0,
        step_seconds=0.0,
        cost=cpu,
        tile=0,
        chat_template=CHATML,
        tool_use_template=None,
        metadata=None,
        control=(),
        user_defined=(),
        ends=(),
    ):
        self.script = script
        self.size = self.cells = size
        self.parallel = parallel
        self.slots = slots or 2 * parallel
        self.max_batch = max_batch
        self.rewinds = memory != "recurrent"
        self.rollback = rollback
        self.step_seconds = step_seconds
        self.cost = cost
        self.tile = tile
        self.decode_seconds = 0.0
        self.tokenizer = ScriptedTokenizer(
            chat_template, control, user_defined, ends, tool_use_template
        )
        self.backend = Backend(self.tokenizer, self, self.close, metadata or {})
        self.before_decode = self.before_sample = None
        self.batches = []  # the spans of each batch that was evaluated
        self.samplings = []  # the settings of each sampler made
        self.open_samplers = 0
        self.closed = False
        self.adapter = 0
        self.window = memory if isinstance(memory, int) else 0
        self.copy_cost = 1 / 256
        self._held = [[] for _ in range(self.slots)]
        self._rows = {}
        self._snapshots = {}  # the lengths that a slot can roll back to
        self._unpaused = threading.Event()
        self._unpaused.set()

    @property
    def prompts(self):
        return list(self.tokenizer.encoded.values())

    @property
    def evaluated(self):
        return sum(len(span.tokens) for batch in self.batches for span in batch)

    def pause(self):
        self._unpaused.clear()

    def resume(self):
        self._unpaused.set()

    def use_adapter(self, number):
        self.adapter = number

    def decode(self, spans):
        require(self._unpaused.wait(30), "paused for too long")
        self._rows, self._snapshots = {}, {}
        total = sum(len(span.tokens) for span in spans)
        require(not self.closed and 0 < total <= self.max_batch, f"a batch of {total}")
        require(len({span.slot for span in spans}) == len(spans), "a slot twice in a batch")
        for slot, position, tokens, outputs, *_ in spans:
            require(position == len(self._slot(slot)), "positions are not consecutive")
            require(position + len(tokens) <= self.size, "past the context")
            require(self._intact(slot, position), "the window has lost cells")
            require(tokens and 0 <= outputs <= len(tokens), "a malformed span")
            require(all(0 <= token < self.tokenizer.size for token in tokens), "a bad token")
        if self.before_decode:
            self.before_decode(spans)
        held = sum(map(len, self._held)) + total
        if held > self.cells and len(set().union(*self._held)) + total > self.cells:
            return False
        if self.step_seconds:
            time.sleep(self.step_seconds)
        self._slide_windows()
        row = 0
        for slot, position, tokens, outputs, more_outputs, _ in spans:
            cells = self._held[slot]
            cells += map(Cell, tokens)
            wanted = [*more_outputs, *range(len(tokens) - outputs, len(tokens))]
            history = tuple(cell.token for cell in cells) if wanted else ()
            for index in wanted:
                self._rows[row + index] = history[: position + index + 1]
            row += len(tokens)
        if len(spans) == 1 and total <= 1 + self.rollback:
            self._snapshots[slot] = range(position + 1, position + total)
        self.batches.append(list(spans))
        self.decode_seconds = self.step_seconds + self.cost(spans)
        return True

    def logits(self, row):
        prompt, reply = self.texts(row)
        wanted = self.script
        if callable(wanted):
            wanted = wanted(prompt, reply.decode(errors="replace"))
        if isinstance(wanted, dict):
            logits = np.full(self.tokenizer.size, -50, np.float32)
            for piece, probability in wanted.items():
                logits[self.tokenizer.ids[as_bytes(piece)]] = math.log(probability)
            return logits
        logits = np.zeros(self.tokenizer.size, np.float32)
        for rank, piece in enumerate([b",", b"1", b'"', b"]", b"}", END.encode()]):
            logits[self.tokenizer.ids[piece]] = 20 + 4 * rank
        script = as_bytes(wanted) + END.encode()
        if script.startswith(reply):
            for rank, token in enumerate(reversed(self.tokenizer.starts(script[len(reply) :]))):
                logits[token] = 70 + 20 * rank
        return logits

    def texts(self, row):
        """The prompt's text and the reply's bytes, at a row of the last batch."""
        require(row in self._rows, f"row {row} has no logits")
        history = self._rows[row]
        known = (p for p in list(self.tokenizer.encoded) if history[: len(p)] == p)
        length = max(map(len, known), default=0)
        pieces = [self.tokenizer.pieces[token] for token in history]
        return b"".join(pieces[:length]).decode(errors="replace"), b"".join(pieces[length:])

    def reusable(self, slot, length):
        held = len(self._slot(slot))
        if self.rewinds:
            return length <= held and self._intact(slot, length)
        return length == held or length in self._snapshots.get(slot, ())

    def truncate(self, slot, length):
        is_free = self.rewinds or not length
        require(is_free or self.reusable(slot, length), "a recurrent state rewound")
        if length < len(self._slot(slot)):
            self._snapshots.pop(slot, None)
        del self._slot(slot)[length:]

    def share(self, source, target, length):
        require(not self._slot(target), "sharing into a slot that is in use")
        require(self.reusable(source, length), "sharing what cannot be reused")
        require(self.rewinds or length == len(self._held[source]), "sharing part of a state")
        self._snapshots.pop(source, None)
        self._held[target] = self._held[source][:length]

    def state_size(self, slot):
        return len(self.save(slot))

    def save(self, slot):
        tokens = [cell.token for cell in self._slot(slot)]
        return np.frombuffer(json.dumps(tokens).encode(), np.uint8).copy()

    def restore(self, slot, state):
        require(not self._slot(slot), "restoring into a slot that is in use")
        cells = [*map(Cell, json.loads(state.tobytes()))]
        if len(set().union(*self._held)) + len(cells) > self.cells:
            return False
        for cell in cells[: -self.window]:  # a state has only the last window
            cell.overwritten = True
        self._held[slot] = cells
        return True

    def state_format(self):
        return "scripted"

    def sampler(self, sampling, seed):
        self.samplings.append(sampling)
        return ScriptedSampler(self, sampling, seed)

    def close(self):
        self.closed = True

    def _slot(self, slot):
        require(0 <= slot < self.slots, f"slot {slot}")
        return self._held[slot]

    def _intact(self, slot, length):
        if not self.window:
            return True
        needed = self._held[slot][max(0, length - self.window + 1) : length]
        return not any(cell.overwritten for cell in needed)

    def _slide_windows(self):
        """The worst case: every cell that llama.cpp may overwrite, it does."""
        if self.window:
            owners = Counter(cell for cells in self._held for cell in cells)
            for cells in self._held:
                for cell in cells[: max(0, len(cells) - self.window + 1)]:
                    cell.overwritten |= owners[cell] == 1


class ScriptedSampler:
    """Honours the mask, the bias, the temperature and the seed."""

    def __init__(self, model, sampling, seed):
        self._model = model
        self._sampling = sampling
        self._random = np.random.default_rng(seed)
        model.open_samplers += 1

    def sample(self, row, mask):
        logits = self._model.logits(row).astype(float)
        for token, bias in self._sampling.logit_bias.items():
            logits[token] += bias
        if mask is not None:
            bits = np.unpackbits(mask.view(np.uint8), count=len(logits), bitorder="little")
            logits[bits == 0] = -np.inf
        if logits.max() == -np.inf:
            raise NoTokenAllowed("logit_bias bans every token that may come next")
        if temperature := self._sampling.temperature:
            logits += temperature * self._random.gumbel(size=len(logits))
        token = int(logits.argmax())
        hook = self._model.before_sample
        replacement = hook(self._model.texts(row)[0], token) if hook else None
        return token if replacement is None else replacement

    def accept(self, token):
        require(0 <= token < self._model.tokenizer.size, "a bad token")

    def close(self):
        self._model.open_samplers -= 1


def as_bytes(text):
    return text if isinstance(text, bytes) else text.encode()
