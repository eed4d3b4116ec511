import itertools
import math
import random
import re
from collections import Counter

from grammask import Matcher, Regex, TooComplex, Vocabulary
from gramserve.backend import Sampling
from gramserve.engine.prompt_lookup import PromptLookup
from tests.server.engine.harness import read
from tests.server.scripted import cpu, gpu

NOTE = "Send 4815162342 crates to Zyxwv Qjklm by Friday"


def serial(spans):
    """A batch saves nothing."""
    return 0.001 * sum(len(span.tokens) for span in spans)


def test_copied_text_takes_fewer_steps(start):
    rig = start(NOTE)
    result = rig.run(Regex(r"[\w ]+"), prompt=f"Repeat: {NOTE}.")
    assert result.text == NOTE
    assert len(rig.model.batches) < result.usage.completion_tokens / 2
    assert len(rig.model.batches) == result.usage.sampled_tokens + 1


def test_the_grammar_cuts_a_draft(start):
    rig = start("Send 4815162342")
    assert rig.run(Regex(r"[A-Z]\w+ \d+"), prompt=f"Repeat: {NOTE}.").usage.drafted_tokens
    later = {token for batch in rig.model.batches[1:] for token in batch[0].tokens}
    assert rig.ids[b"c"] not in later


def test_drafting_backs_off_and_comes_back(start):
    noise = "".join(random.Random(0).choices("pqwxyz", k=600))
    rig = start(noise)
    rig.run(Regex("[a-z]+"))
    assert rig.engine.stats().rejected_drafts < 0.1 * len(noise)
    rig.model.script = noise[:200]
    assert rig.run(Regex("[a-z]+"), prompt=noise + ":").usage.drafted_tokens > 100


def test_a_full_batch_has_no_drafts(start):
    rig = start(NOTE, max_batch=1)
    result = rig.run(prompt=f"Repeat: {NOTE}.")
    assert (result.text, result.usage.drafted_tokens) == (NOTE, 0)


def test_drafts_leave_the_distribution_unchanged(start):
    """Chi-squared against the exact probabilities of a masked Markov chain."""
    after = {"x": {"x": 0.2, "y": 0.5, "z": 0.3}, "y": {"x": 0.6, "y": 0.3, "z": 0.1}}
    rig = start(lambda prompt, reply: after[(prompt + reply)[-1]], cost=gpu)
    seen = Counter()
    for seed in range(10):
        stream = rig.submit(Regex("[xy]{4}"), prompt="xyxyxyx", n=200, sampling=Sampling(seed=seed))
        seen.update(result.text for result in read(stream))
    stats = rig.engine.stats()
    assert min(stats.drafted_tokens, stats.rejected_drafts) > 1000

    chi_squared = 0
    for letters in itertools.product("xy", repeat=4):
        steps = itertools.pairwise(("x", *letters))
        expected = seen.total() * math.prod(after[a][b] / (1 - after[a]["z"]) for a, b in steps)
        chi_squared += (seen["".join(letters)] - expected) ** 2 / expected
    assert chi_squared < 37.7  # 15 degrees of freedom, p = 0.001


def test_the_first_token_waits_for_no_guess(start):
    rig = start(NOTE)
    result = rig.run(prompt=f"Repeat: {NOTE}. Repeat: ")
    assert len(rig.model.batches[0][0].tokens) == result.usage.prompt_tokens
    assert result.usage.drafted_tokens


def test_habitual_punctuation_is_drafted_with_what_it_forces(start):
    rig = start("")
    steps = []
    for digit in "0123456789":
        rig.model.script = f"#;qz{digit}"
        before = len(rig.model.batches)
        assert rig.run(Regex(r"#(;qz|!jx)\d")).text == rig.model.script
        steps.append(len(rig.model.batches) - before)
    assert (steps[0], steps[-1]) == (2, 1)


def test_a_guess_that_is_too_complex_does_not_fail_the_reply(start, monkeypatch):
    def advance(matcher, token):
        if token == rig.ids[b"Z"]:
            raise TooComplex("over budget")
        return real_advance(matcher, token)

    real_advance = Matcher.advance
    monkeypatch.setattr(Matcher, "advance", advance)
    rig = start("Send 4815162342 crates to us")
    result = rig.run(Regex(r"[\w ]+"), prompt=f"Repeat: {NOTE}.")
    assert result.outcome == (rig.model.script, "stop")


def test_words_are_not_remembered_across_requests(start):
    rig = start("#qzjxw")
    for _ in range(10):
        assert rig.run(Regex("#[a-z]{5}")).usage.drafted_tokens == 0


def test_a_copy_survives_quotes_capitals_and_another_tokenization():
    pieces = [b" in", b" lisbon", b" now", b' "', b"Lis", b"bon"]
    finder = PromptLookup(Vocabulary(pieces, eos_ids=[], encode=lambda data: [pieces.index(data)]))
    finder.extend([0, 1, 2, 3, 4])
    assert finder.find() == (5, len(" lis"))
    finder.extend([5])
    assert finder.find() == (2, len(" lisbon"))
    finder.truncate(3)
    assert finder.find() is None


def test_the_longest_match_is_found_and_then_the_latest():
    rng = random.Random(0)
    vocabulary = Vocabulary([b"a", b"b"], eos_ids=[])
    for _ in range(200):
        tokens = rng.choices([0, 1], k=rng.randint(3, 40))
        matches = [
            (length, end)
            for end in range(1, len(tokens))
            for length in range(1, end + 1)
            if tokens[end - length : end] == tokens[-length:]
        ]
        finder = PromptLookup(vocabulary)
        finder.extend(tokens)
        length, end = max(matches, default=(0, 0))
        assert finder.find() == ((tokens[end], length) if length else None)


def test_drafts_are_as_long_as_the_machine_makes_worthwhile(start):
    original = "".join(random.Random(0).choices("pqwxyz", k=600))
    edited = re.sub("(.{39}).", r"\1-", original)
    longest = {}
    for cost in (serial, cpu, gpu):
        rig = start(edited, cost=cost)
        assert rig.run(prompt=original + ":").text == edited
        longest[cost] = max(span.outputs for [span] in rig.model.batches[-20:])
    assert longest[serial] < longest[cpu] < longest[gpu]
