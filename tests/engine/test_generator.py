"""Text generation, against the plain loop that feeds a decoder its own cache."""

from collections import Counter
from functools import cache, partial

import numpy as np
import pytest

import weebill
from tests.support import assert_close, build, decoders, node
from tests.support.fetching import model_path, or_skip
from tools.models import exports
from tools.models.decoding import first_feed, next_feed
from weebill import ops
from weebill.generation import decoder, guesses
from weebill.generation.sampling import Sampler
from weebill.passes import decoder as decoder_pass

FORMS = {"optimum": decoders.llama, "genai": partial(decoders.llama, genai=True), "whisper": decoders.whisper_decoder}
TEXT = [int(token) for token in np.random.default_rng(1).integers(3, 100, 400)]


@cache
def load(form):
    return weebill.load(FORMS[form](), threads=2)


def encoder_feed(model):
    return {name: x for name, x in first_feed(model.inputs, [0]).items() if name.startswith("encoder")}


def plain_loop(model, prompt, count, **options):
    """Return the greedy tokens, and the logits that each was chosen by."""
    feed, logits = first_feed(model.inputs, prompt, **options), []
    for _ in range(count):
        outputs = model.run(feed)
        logits.append(outputs["logits"][0, -1])
        feed = next_feed(feed, outputs, logits[-1].argmax())
    return [int(row.argmax()) for row in logits], np.array(logits)


@pytest.fixture
def passes(monkeypatch):
    """Lists how many tokens each pass takes."""
    sizes, run = [], decoder.Decoder._pass
    monkeypatch.setattr(
        decoder.Decoder, "_pass", lambda self, new, *rest: sizes.append(len(new)) or run(self, new, *rest)
    )
    return sizes


@pytest.fixture
def eager(monkeypatch):
    """Makes every guess seem worth checking, whatever the clock says."""
    monkeypatch.setattr(guesses, "FIRST_COST", 0.0)
    monkeypatch.setattr(guesses.Guesser, "note_time", lambda *_: None)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("length", [1, 9, 300])
def test_greedy_tokens_are_those_of_the_plain_loop(eager, form, length):
    model = load(form)
    tokens = list(weebill.Generator(model).generate(TEXT[:length], 40, feed=encoder_feed(model)))
    assert tokens == plain_loop(model, TEXT[:length], 40)[0]
    assert {type(token) for token in tokens} == {int}


@pytest.mark.parametrize("form", ["optimum", "genai"])
def test_chunks_and_guesses_change_no_bit(isa, form):
    model = weebill.load(FORMS[form]())
    tokens, logits = plain_loop(model, TEXT[:300], 9)
    state = weebill.Generator(model)._decoder
    np.testing.assert_array_equal(state.logits_after(TEXT[:300], [], {}), logits[:1])
    for count in 7, 1, 4:
        got = state.logits_after(TEXT[:300] + tokens[:1], tokens[1 : 1 + count], {})
        np.testing.assert_array_equal(got, logits[1 : 2 + count])


@pytest.mark.parametrize("form", ["optimum", "genai"])
def test_the_cache_does_not_depend_on_earlier_calls(isa, form):
    model = weebill.load(FORMS[form]())
    whole, pieces = (weebill.Generator(model)._decoder for _ in range(2))
    for end in 2, 3, 12, 14, 16, 17, 25, 90, 91, 95, 150:
        pieces.logits_after(TEXT[:end], [], {})
    want = whole.logits_after(TEXT[:151], [], {})
    for _ in range(2):  # The second time, it computes the last token alone.
        np.testing.assert_array_equal(pieces.logits_after(TEXT[:151], [], {}), want)
        np.testing.assert_array_equal(whole.logits_after(TEXT[:151], [], {}), want)


@pytest.mark.parametrize("form", FORMS)
def test_only_the_last_logits_are_computed(form):
    model = load(form)
    state = weebill.Generator(model)._decoder
    state._feed = encoder_feed(model)
    assert state._pass(TEXT[:30], 2, 30).shape == (2, 100)


def test_the_operators_that_it_looks_for_exist():
    assert not [
        op for op in (*decoder_pass._BY_ROW, *decoder_pass._ELEMENTWISE, *decoder._TENSOR_SCALES) if not ops.find(op)
    ]


def test_tokens_of_the_model_builder_share_a_plan():
    model = load("genai").clone()
    assert len(list(weebill.Generator(model, speculate=False).generate(TEXT[:5], 100))) == 100
    assert model.stats().plan_misses == 2


@pytest.mark.parametrize("form", ["optimum", "genai"])
def test_the_common_prefix_is_reused(passes, form):
    generator = weebill.Generator(load(form), speculate=False)
    reply = list(generator.generate(TEXT[:300], 3))
    assert passes == [150, 150, 1, 1]
    for prompt, new in (TEXT[:300] + reply + [7, 8], 3), (TEXT[:50] + TEXT[:20], 20), (TEXT[:50], 1), ([2, 1], 2):
        passes.clear()
        assert list(generator.generate(prompt, 4)) == plain_loop(load(form), prompt, 4)[0]
        assert passes == [new, 1, 1, 1]


def test_another_feed_is_another_text():
    model, generator = load("whisper"), weebill.Generator(load("whisper"))
    feed = encoder_feed(model)
    first = list(generator.generate(TEXT[:4], 8, feed=feed))
    feed["encoder_hidden_states"] += 1
    second = list(generator.generate(TEXT[:4], 8, feed=feed))
    assert first != second == list(weebill.Generator(model).generate(TEXT[:4], 8, feed=feed))


def test_iterators_can_take_turns():
    generator, prompts = weebill.Generator(load("genai")), (TEXT[:20], TEXT[:10] + TEXT[50:60])
    taken = zip(*[generator.generate(prompt, 12) for prompt in prompts], strict=True)
    assert [list(tokens) for tokens in zip(*taken, strict=True)] == [
        plain_loop(load("genai"), p, 12)[0] for p in prompts
    ]


def test_it_ends_before_a_stop_token(eager):
    generator = weebill.Generator(load("genai"))
    tokens = list(generator.generate(TEXT[:9], 60))
    for stop in set(tokens):
        assert list(generator.generate(TEXT[:9], 60, stop=[stop, 999])) == tokens[: tokens.index(stop)]
    assert list(generator.generate(np.array([TEXT[:9]]), stop=tokens[0])) == list(generator.generate([1], 0)) == []


def test_right_guesses_save_passes(eager, passes):
    tokens = list(weebill.Generator(load("genai")).generate(TEXT[:9], 120))
    assert len(set(tokens[60:])) < 20, "these random weights were expected to fall into a loop"
    assert len(passes) < 90 and max(passes[1:]) > 2


def test_guessing_stops_where_it_does_not_pay():
    guesser, tokens = guesses.Guesser(), TEXT[:40] + TEXT[:10]
    guess = partial(guesser.guess, tokens, guesses.as_text(tokens), 99)
    following, checked, matched = guess()
    assert following == TEXT[10:17] and checked > 2
    for _ in range(20):
        guesser.note_outcome(matched, False)
    assert guess()[1] == 0
    for _ in range(20):
        guesser.note_outcome(matched, True)
    assert guess()[1] > 2
    for _ in range(20):
        guesser.note_time(0, 1.0)
        guesser.note_time(3, 4.0)
    assert guess()[1] == 0


def test_a_seed_gives_the_same_tokens_with_or_without_guesses(eager):
    def sample(seed, **options):
        generator = weebill.Generator(load("genai"), **options)
        return list(generator.generate(TEXT[:9] * 2, 50, temperature=0.3, top_p=0.9, seed=seed))

    assert sample(1) == sample(1, speculate=False) != sample(2)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "weights"),
    [
        *[(1, 0, 1, [1, 4, 2, 3]), (0.5, 0, 1, [1, 16, 4, 9]), (1, 2, 1, [0, 4, 0, 3]), (1, 0, 0.75, [0, 4, 2, 3])],
        *[(1, 3, 0.75, [0, 4, 0, 3]), (1, 999, 0, [0, 1, 0, 0]), (1e-30, 0, 1, [0, 1, 0, 0])],
    ],
)
def test_sampling_follows_the_distribution(temperature, top_k, top_p, weights):
    sampler, logits = Sampler(temperature, top_k, top_p, 0), np.float32([*np.log([1, 4, 2, 3]), *[-np.inf] * 96])
    counts = Counter(sampler.choose(logits) for _ in range(2000))
    assert set(counts) == set(np.flatnonzero(weights))
    np.testing.assert_allclose(
        [counts[token] / 2000 for token in range(4)], np.divide(weights, sum(weights)), atol=0.03
    )


def test_a_wide_nucleus():
    sampler, logits = Sampler(1, 0, 0.5, 0), -np.arange(1000, dtype=np.float32) / 1e6
    assert 480 < max(sampler.choose(logits) for _ in range(300)) <= 500


@pytest.mark.parametrize(
    ("form", "context", "room"), [("genai", None, 512), ("whisper", None, 448), ("optimum", 404, 404)]
)
def test_a_full_context(eager, form, context, room):
    model, tokens, prompt = load(form), [], (TEXT * 2)[: room - 5]
    generator, feed = weebill.Generator(model, context=context), encoder_feed(load(form))
    with pytest.raises(weebill.InputError, match="the context is full"):
        tokens.extend(generator.generate(prompt, feed=feed))
    assert tokens == plain_loop(model, prompt, 6)[0]
    with pytest.raises(weebill.InputError, match="the context is full"):
        next(generator.generate(TEXT * 2, feed=feed))
    assert list(generator.generate(TEXT[:5], 3, feed=feed)) == plain_loop(model, TEXT[:5], 3)[0]


@pytest.mark.parametrize("form", FORMS)
def test_a_16_bit_cache(isa, form):
    model = weebill.load(FORMS[form]())
    tokens, logits = plain_loop(model, TEXT[:300], 4)
    state, feed = weebill.Generator(model, cache_dtype="float16")._decoder, encoder_feed(model)
    for count, want in enumerate(logits):
        model._engine.executor.profile = steps = []
        assert_close(state.logits_after(TEXT[:300] + tokens[:count], [], feed)[0], want, 2e-3)
    assert {storage.dtype for storage in state._storage.values()} == {np.dtype(np.float16)}
    assert not [step for step in steps if "Widen" in step.op], "attention was to read float16 where it lies"


def test_a_cancelled_pass_loses_nothing(monkeypatch):
    model = load("genai").clone()
    generator, run = weebill.Generator(model), model._engine.run
    want = list(generator.generate(TEXT[:20], 6))

    def cancelled_at_its_end(*arguments):
        run(*arguments)
        raise weebill.CancelledError

    with monkeypatch.context() as patch, pytest.raises(weebill.CancelledError):
        patch.setattr(model._engine, "run", cancelled_at_its_end)
        next(generator.generate(TEXT[:10] + TEXT[30:50]))
    assert generator._decoder.tokens == TEXT[:10]
    assert list(generator.generate(TEXT[:20], 6)) == want


def test_a_cancellation_between_two_chunks_ends_the_prompt(monkeypatch):
    model = load("genai").clone()
    generator, run = weebill.Generator(model), model._engine.run
    monkeypatch.setattr(model._engine, "run", lambda *arguments: (run(*arguments), model.cancel())[0])
    with pytest.raises(weebill.CancelledError):
        next(generator.generate(TEXT[:300]))
    assert generator._decoder.tokens == TEXT[:150]


def test_too_long_a_prompt_is_refused_before_any_pass(passes):
    with pytest.raises(weebill.InputError, match="room for 512 tokens, and 800 are needed"):
        next(weebill.Generator(load("genai")).generate(TEXT * 2))
    assert not passes


def test_spare_room_does_not_take_what_a_memory_limit_leaves():
    source, row_bytes = decoders.llama(genai=True, layers=8), 16 * decoders.KV_HEADS * decoders.SIZE * 4
    free = weebill.load(source, threads=1)
    want = list(weebill.Generator(free).generate(TEXT[:20], 300))
    limit = free._engine.weights.nbytes + 384 * row_bytes + 1_000_000
    assert list(weebill.Generator(weebill.load(source, threads=1, memory_limit=limit)).generate(TEXT[:20], 300)) == want


def test_a_decoder_for_later_tokens_alone_is_named():
    inputs = {"input_ids": np.zeros((1, 1), np.int64)} | decoders.caches(["0.decoder.key", "0.encoder.key"], 1)
    nodes = [node("Add", [*inputs][1:], "present.0.decoder.key"), node("Cast", "input_ids", "logits", to=1)]
    generator = weebill.Generator(weebill.load(build(nodes, inputs, "logits present.0.decoder.key")))
    with pytest.raises(weebill.InputError, match=r"load decoder_model_merged\.onnx"):
        generator.generate([1], feed={"encoder_hidden_states": np.zeros((1, 4, 8), np.float32)})


@pytest.mark.parametrize("temperature", [0, 1])
def test_no_token_is_chosen_from_nan(temperature):
    generator, feed = weebill.Generator(load("whisper")), encoder_feed(load("whisper"))
    spoiled = feed | {"encoder_hidden_states": feed["encoder_hidden_states"] * np.nan}
    with pytest.raises(weebill.InputError, match="logits hold NaN"):
        next(generator.generate([1], temperature=temperature, feed=spoiled))
    assert list(generator.generate([1], 3, feed=feed)) == plain_loop(load("whisper"), [1], 3)[0]


def test_counts_may_be_narrow_numpy_integers():
    def tokens(kind):
        generator = weebill.Generator(load("genai"), context=kind(120))
        return list(generator.generate(TEXT[:100], kind(200), stop=range(50), temperature=1, top_k=kind(5), seed=2))

    assert tokens(np.uint8) == tokens(int) != []


def test_mistakes_are_named():
    generator = weebill.Generator(load("genai"))
    mistakes = {
        "from a tokenizer": {"tokens": "Hello"},
        "at least one": {"tokens": []},
        "holds -1": {"tokens": [-1]},
        "one list": {"tokens": [[1, 2], [3, 4]]},
        "max_tokens": {"max_tokens": -1},
        "temperature": {"temperature": float("nan")},
        "top_k": {"top_k": 1.5},
        "top_p": {"top_p": 2},
        "seed": {"seed": "x"},
        "makes itself": {"feed": {"attention_mask": [[1]]}},
        'no input "other"': {"feed": {"other": [1]}},
    }
    for message, arguments in mistakes.items():
        with pytest.raises(weebill.InputError, match=message):
            generator.generate(**{"tokens": [1]} | arguments)
    with pytest.raises(weebill.InputError, match=r"^Gather.*100"):
        next(generator.generate([1, 100]))
    with pytest.raises(weebill.InputError, match='lacks input "encoder_hidden_states"'):
        weebill.Generator(load("whisper")).generate([1])
    with pytest.raises(weebill.InputError, match='takes "input_ids" and a cache'):
        weebill.Generator(weebill.load(decoders.whisper_encoder()))
    with pytest.raises(weebill.InputError, match="cache_dtype"):
        weebill.Generator(load("genai"), cache_dtype="int8")


FAMILIES = "gpt2 gpt2.O3 gpt2.int8 qwen2 qwen2.genai qwen2.float16 gemma2 gemma2.genai phi opt t5 t5.int8"
BUILT = {"gemma3_text": 16, "gemma3_text.int4": 16, "qwen3": 32, "lfm2": 16, "lfm2.int4": 16, "qwen3_5": 64}


@pytest.mark.full
@pytest.mark.native
@pytest.mark.parametrize("form", [*FAMILIES.split(), *BUILT])
def test_the_files_of_real_exporters(eager, form, monkeypatch):
    with or_skip():
        folder = exports.export(exports.BUILDER_FAMILIES if form in BUILT else exports.FAMILIES) / form
    monkeypatch.setattr(decoder, "CHUNK", 40)
    model = weebill.load(folder / ("decoder_model_merged.onnx" if "t5" in form else "model.onnx"))
    generator, options = weebill.Generator(model), {"head_size": BUILT.get(form, 0)}
    for prompt in TEXT[:70], TEXT[:50] + TEXT[:20], TEXT[:3]:
        tokens = list(generator.generate(prompt, 30, feed=encoder_feed(model)))
        assert tokens == plain_loop(model, prompt, 30, **options)[0]
    state, feed = model.state(), first_feed(model.inputs, TEXT[:20], **options)
    for token in TEXT[:15]:
        outputs = model.run(feed)
        assert_close(state.run({name: x for name, x in feed.items() if name not in state})["logits"], outputs["logits"])
        feed = next_feed(feed, outputs, token)


@pytest.mark.full
@pytest.mark.parametrize("name", ["smol_genai_int4", "smol_q4", "whisper_int8"])
def test_real_decoders(eager, name):
    model = weebill.load(model_path(name))
    prompt = [50258, 50259, 50359, 50363] if "whisper" in name else TEXT[:100] * 3
    tokens = weebill.Generator(model).generate(prompt, 40, feed=encoder_feed(model))
    want, logits = plain_loop(model, prompt, 40)
    assert list(tokens) == want
    if "smol" in name:  # Their activations are rounded to 8 bits, which would magnify any difference.
        got = weebill.Generator(model)._decoder
        got.logits_after(prompt, [], {})
        np.testing.assert_array_equal(got.logits_after(prompt + want[:1], want[1:8], {}), logits[1:9])
