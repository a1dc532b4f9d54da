"""One quantization from start to end: the choices, the search among them, and the file with its report."""

from collections.abc import Sequence
from math import ceil, floor, inf, log10

from .._kernels.stream import current_isa
from ..accuracy.guard import Finding, worst
from ..accuracy.timing import seconds
from ..engine.feed import quoted
from ..errors import InputError
from ..graph import Array, Node
from ..loading import load
from ..model import Model
from .evaluation import Evaluation
from .forms import Form, Job, largest_weights
from .layers import WeightView
from .matrices import matrix_choices
from .network import Network
from .pricing import Prices
from .report import Alternative, LayerReport, Report
from .search import Candidate, Search
from .source import FloatModel

STORED_SHARE = 0.99
"""The largest weights, which make up this share of all, are stored small even where they are multiplied as floats."""
LEAST_SAVING = 0.03
"""A looser bound is reported if it saves this share of the time or of the size."""
_UNMEASURED = "Time and error were not measured: that needs samples. Try the result with weebill check --against."


class Quantization:
    def __init__(self, original: FloatModel, found: Sequence[WeightView], job: Job) -> None:
        self._original, self._job = original, job
        matrices = [weights for weights in found if weights.node.op in ("MatMul", "Gemm", "Gather")]
        self._network = Network([weights for weights in found if weights not in matrices], job)
        choices = self._network.choices(largest_weights(found, STORED_SHARE)) + matrix_choices(matrices, job)
        order = {weights.node: index for index, weights in enumerate(found)}
        self._choices = sorted(choices, key=lambda choice: order[choice.weights.node])
        self._simulates = not current_isa().target.float16_speed

    @property
    def _forms(self) -> list[Form]:
        return [choice.form for choice in self._choices]

    def _prepare(self) -> None:
        for form in self._job.progress.track("rounding weights", self._forms):
            form.prepare()

    def _report(self, data: bytes) -> Report:
        layers = [LayerReport(x.weights.node.name, x.weights.node.op, x.form.name, x.reason) for x in self._choices]
        return Report(self._original.size, len(data), None, None, None, None, tuple(layers))

    def unmeasured(self) -> tuple[bytes, Report]:
        """Return the file with every layer in its first form, and its report."""
        self._prepare()
        data = self._original.to_bytes(self._network.graph(self._forms, {}))
        return data, self._report(data)._replace(notes=(_UNMEASURED,))

    def _start(self, forms: Sequence[Form], biases: dict[Node, Array]) -> Model:
        return self._job.start(self._network.graph(forms, biases, self._simulates))

    def guarded(self, evaluation: Evaluation, threads: int | None) -> tuple[bytes, Report]:
        """Return the most quantized file whose error is within its bound, and its report."""
        job, network = self._job, self._network
        prices = Prices(self._choices, network.regions, job, job.calibration[0])

        def corrected(forms: Sequence[Form]) -> Model:
            return self._start(forms, network.corrections(forms))

        def try_alone(form: Form, thorough: bool) -> list[Finding]:
            return evaluation.try_out(corrected([form]) if thorough else self._start([form], {}), thorough)

        search = Search(
            self._choices, prices, lambda forms: evaluation.steer(corrected(forms)), try_alone, job.progress
        )
        search.drop_unprofitable()
        self._prepare()

        # Held-out samples that break the bound must steer, so the error is then taken on others while there are any.
        last_resort = evaluation.folds[-1] if evaluation.folds else evaluation.steering
        for attempt, cases in enumerate([*evaluation.folds, last_resort]):
            search.hold()
            biases = network.corrections(self._forms)
            data = self._original.to_bytes(network.graph(self._forms, biases))
            result = load(data, threads=threads, precision="float32", cache_dir="")
            is_simulated = self._simulates and any(form.float16 for form in self._forms)
            findings = evaluation.judge(self._start(self._forms, biases) if is_simulated else result, cases)
            held_out = len(cases) if attempt < len(evaluation.folds) else 0
            if worst(findings).excess <= 1:
                break
            evaluation.steer_by(cases)
        else:
            raise InputError(
                f"{self._original.name}: the error cannot be held ({worst(findings)}), so nothing is written"
            )

        before, after = seconds([evaluation.model, result], cases[0].feed())
        nearest = worst(findings)
        nbytes = sum(form.nbytes for form in self._forms)
        return data, self._report(data)._replace(
            seconds_before=before,
            seconds_after=after,
            error=nearest.error,
            max_error=nearest.bound,
            worst=quoted([nearest.output]) if nearest.output else "",
            measure=nearest.measure,
            errors=tuple(findings),
            held_out=held_out,
            looser=_alternatives(search.rejected, prices.total(), nbytes, len(data)),
            estimated_time=prices.total() / (prices.float_total() or inf) or None,
            notes=_notes(evaluation, held_out, is_simulated),
        )


def _alternatives(rejected: Sequence[Candidate], time: float, nbytes: float, size: int) -> tuple[Alternative, ...]:
    """Return the rejected models that are worth a looser bound: each saves more than all that need a tighter one."""
    found: list[Alternative] = []
    least_time = least_size = 1.0
    for each in sorted(rejected, key=lambda candidate: worst(candidate.findings).excess):
        shares = each.time / time if time else 1.0, 1 + (each.nbytes - nbytes) / size
        saves = shares[0] < least_time - LEAST_SAVING or shares[1] < least_size - 3 * LEAST_SAVING
        outputs, measures, errors = zip(*[finding[:3] for finding in each.findings], strict=True)
        # There is one `max_error`, which cannot serve measures in different units.
        if saves and max(errors) < inf and len(set(measures)) == 1:
            unit = 10.0 ** (floor(log10(max(errors))) - 1)
            bound = float(f"{ceil(max(errors) / unit) * unit:.2g}")
            found.append(Alternative(measures[0], bound, *shares, tuple(filter(None, dict.fromkeys(outputs)))))
            least_time, least_size = min(least_time, shares[0]), min(least_size, shares[1])
    return tuple(found)


def _notes(evaluation: Evaluation, held_out: int, is_simulated: bool) -> tuple[str, ...]:
    """Return sentences that say what the reported error rests on."""
    calibrated = f"Calibrated on {len(evaluation.calibration)} of the samples"
    if held_out:
        notes = [f"{calibrated}. The error is from {held_out} others, which did not steer the search."]
    elif evaluation.folds:
        notes = [f"{calibrated}. The others broke the bound and had to steer too, so the true error may be larger."]
    else:
        notes = ["The one sample served both to calibrate and to measure, so the true error is likely larger."]
    if evaluation.silent:
        notes.append(f"The float model finds nothing in {quoted(evaluation.silent)}: add samples in which it does.")
    if is_simulated:
        notes.append("This CPU has no float16 arithmetic, so the error of the float16 layers was simulated.")
    return tuple(notes)
