"""The tests of change in turn, the outcome that they reach, and where their error comes from."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from connfit._arrays import Array
from connfit.change import pattern
from connfit.change.circuit import p_circuit
from connfit.change.difference import (
    LEVEL,
    Difference,
    Space,
    agreement_of,
    compare_layers,
    excess_of_difference,
    p_reliable,
)
from connfit.change.error_model import INPUT, OUTPUT, ErrorModel, Measured
from connfit.change.layers import Comparable, make_comparable, similarity_of
from connfit.change.mechanisms import MECHANISMS, MechanismFit, Setting, fit_mechanisms
from connfit.change.modes import Modes, find_modes, variance_factor_for_same_cells
from connfit.change.replicates import (
    FEWEST_GROUPS,
    Replicates,
    choose_units,
    deal_replicates,
    units_within_groups,
)
from connfit.change.similarity import ROUNDING, double_centred, plain_correlation
from connfit.data.dataset import Dataset

# A layer is unreliable if less than this share of its geometry is signal, and none is shown to be.
_LOW_RELIABILITY = 0.25


def too_few_repeats(comparable: Comparable) -> str | None:
    """Why a matrix's error is unknown, if it is."""
    for layer in comparable.layers:
        if layer.is_matrix and len(layer.values) < FEWEST_GROUPS:
            return (
                f"{layer.source} is a matrix with fewer than {FEWEST_GROUPS} repeats, so its noise "
                "is unknown (it takes one matrix for each subject or session)"
            )
    return None


def error_model_of(comparable: Comparable, units: Sequence[str]) -> ErrorModel:
    replicates = deal_replicates(comparable.layers, units)
    return ErrorModel(replicates, comparable.centred, comparable.rescaled)


class Answer:
    """Whether an input and its output differ by more than their errors.

    Attributes:
        replicates: those of the input and of the output.
        whitened: the layers and their errors, in the whitened space.
        reliabilities: the share of each layer's geometry that is signal.
        obstacle: why there is no answer, as a clause; None if there is one.
        variance_factor: below 1 if the layers seem to come from the very same cells.
        difference: the p value and the agreement, which mean nothing if there is an obstacle.
    """

    def __init__(self, replicates: Sequence[Replicates], measured: Measured) -> None:
        self.replicates, self.whitened = replicates, Space.whitened(measured)
        plain, whitened = Space(measured).products(), self.whitened.products()
        self.reliabilities = plain.reliabilities()

        chances = [p_reliable(plain, whitened, layer) for layer in (INPUT, OUTPUT)]

        self.variance_factor = 1.0
        if all(own.unit == "channels" for own in replicates):
            self.variance_factor = variance_factor_for_same_cells(self.whitened)
        if self.variance_factor < 1:
            self.whitened.scale_errors(self.variance_factor)
            plain = replace(plain, errors=plain.errors * np.sqrt(self.variance_factor))
        self.difference: Difference = compare_layers(plain, self.whitened.products())

        # Layers that are shown to agree have a geometry, however much their replicates vary.
        self.obstacle: str | None = None
        weaker = int(self.reliabilities.argmin())
        reliability, p, own = self.reliabilities[weaker], chances[weaker], replicates[weaker]
        if reliability < _LOW_RELIABILITY and p > LEVEL and not self.difference.low > 0:
            self.obstacle = (
                f"the geometry of {own.layer.source} is not shown to be reliable across its "
                f"{own.count:,} {own.noun} (reliability {reliability:.2f})"
            )

    @property
    def shows_change(self) -> bool:
        return self.obstacle is None and self.difference.p <= LEVEL

    @cached_property
    def contrast(self) -> Array:
        """The weights of the input and the output in their difference."""
        return np.array([-excess_of_difference(self.whitened.products()).scale, 1])


def measure_with(model: ErrorModel, answer: Answer, setting: Setting) -> Measured:
    """The layers after mechanisms, with the same allowance for shared cells as the answer has."""
    return model.measure(setting).with_smaller_errors(answer.variance_factor, (INPUT, OUTPUT))


class ChangeTests:
    """The tests of change on one data set. Each is made when its result is first asked for."""

    def __init__(
        self, data: Dataset, replicates: str = "auto", seed: int = 0, center: str = "none"
    ) -> None:
        self.data, self.seed = data, seed
        self.units = choose_units(data, replicates)
        self.comparable = make_comparable({data.name: data}, self.units, center, seed)

    @cached_property
    def similarities(self) -> list[Array]:
        """Those of the input and of the output, as they are compared."""
        similarities = [similarity_of(layer) for layer in self.comparable.layers]
        if self.comparable.centred and len(self.comparable.rows):
            return [double_centred(similarity) for similarity in similarities]
        return similarities

    @cached_property
    def relation(self) -> dict[str, float]:
        """The metrics that need no errors."""
        if self.comparable.obstacle:
            return {}
        K, C = pattern.similarities_apart(self.comparable.layers, self.comparable.centred)
        rng = np.random.default_rng([self.seed, 1])
        return {
            "p_related": pattern.p_related(K, C, rng),
            "p_pattern": pattern.p_pattern(K, C, rng),
            "similarity_correlation": plain_correlation(*self.similarities),
        }

    @property
    def is_identical(self) -> bool:
        """Whether the similarities differ only by a gain and a constant, which needs no test."""
        if self.comparable.obstacle:
            return False
        return plain_correlation(*self.similarities) > 1 - 100 * ROUNDING**2

    @cached_property
    def model(self) -> ErrorModel:
        return error_model_of(self.comparable, self.units)

    @cached_property
    def main(self) -> Answer | None:
        """The answer that decides the outcome, if the layers' errors can and need be known."""
        if self.comparable.obstacle or self.is_identical or too_few_repeats(self.comparable):
            return None
        return Answer(self.model.replicates, self.model.measure())

    @cached_property
    def within(self) -> Answer | None:
        """The answer for these animals or fields only, if the main one is across them."""
        if self.main is None or "groups" not in self.units:
            return None
        model = error_model_of(self.comparable, units_within_groups(self.data))
        return Answer(model.replicates, model.measure())

    @property
    def obstacle(self) -> str | None:
        """Why the outcome is ``untested``, as a clause."""
        if self.main is not None:
            return self.main.obstacle
        if self.is_identical:
            return None
        return self.comparable.obstacle or too_few_repeats(self.comparable)

    @property
    def shares_pattern(self) -> bool:
        return self.relation.get("p_pattern", 1.0) <= LEVEL

    @cached_property
    def mechanisms(self) -> tuple[dict[str, MechanismFit], MechanismFit]:
        """The fit of each generic mechanism alone, and of all together."""
        layer, C = self.comparable.layers[0], self.similarities[OUTPUT]
        return fit_mechanisms(layer, C, self.comparable.centred)

    @cached_property
    def beyond_generic(self) -> dict[str, float]:
        """The tests of what the generic mechanisms leave."""
        assert self.main is not None
        return _beyond_generic(self.model, self.main, self.mechanisms[1])

    @cached_property
    def beyond_generic_within(self) -> dict[str, float]:
        assert self.within is not None
        model = ErrorModel(self.within.replicates, self.model.centred, self.model.rescaled)
        return _beyond_generic(model, self.within, self.mechanisms[1])

    def outcome(self, within: bool = False) -> str:
        """The first outcome that applies, for the main answer or the one within animals."""
        answer = self.within if within else self.main
        if answer is None:
            return "untested" if self.obstacle else "unchanged"
        if answer.obstacle:
            return "untested"
        if not self.shares_pattern:
            return "strength" if self.relation["p_related"] <= LEVEL else "nothing"
        if not answer.shows_change:
            return "unchanged"
        beyond = self.beyond_generic_within if within else self.beyond_generic
        if beyond["p_beyond_generic"] > LEVEL:
            return "generic"
        return "circuit" if beyond["p_circuit"] <= LEVEL else "changed"

    @cached_property
    def answer_with_change(self) -> Answer | None:
        """The main answer if it shows a change, else the one within animals if that does."""
        if not self.shares_pattern or self.main is None:
            return None
        if self.main.shows_change:
            return self.main
        return self.within if self.within is not None and self.within.shows_change else None

    @cached_property
    def modes(self) -> Modes | None:
        if self.answer_with_change is None:
            return None
        return find_modes(self.answer_with_change.whitened, self.model.noise_in_input())

    def mechanism_table(self) -> pd.DataFrame:
        """Each mechanism's own fit, with the highest agreement first."""
        assert self.main is not None
        rows = []
        for name, (setting, correlation) in self.mechanisms[0].items():
            mechanism, agreement = MECHANISMS[name], self.main.difference.agreement
            if setting[name] != mechanism.rest:
                measured = measure_with(self.model, self.main, setting)
                agreement = agreement_of(Space(measured).products().signal)
            rows.append(
                (name, setting[name], mechanism.rest, correlation, agreement, mechanism.form)
            )
        columns = ["mechanism", "parameter", "at_rest", "correlation", "agreement", "form"]
        table = pd.DataFrame(rows, columns=columns)
        return table.sort_values(["agreement", "correlation"], ascending=False, ignore_index=True)


def _beyond_generic(model: ErrorModel, answer: Answer, fit: MechanismFit) -> dict[str, float]:
    measured = measure_with(model, answer, fit.setting)
    difference = compare_layers(Space(measured).products(), Space.whitened(measured).products())
    return {
        "agreement_generic": difference.agreement,
        "p_beyond_generic": difference.p,
        "p_circuit": p_circuit(measured),
    }


def error_shares(comparable: Comparable, main: Answer, within: Answer | None) -> dict[str, float]:
    """How much of the error in the layers' difference each source makes, with the largest first.

    Each kind of replicate holds the error of those inside it: animals that of their cells, and
    cells that of their trials. So a source's own part is what it adds to the one inside.
    """

    def error_in(space: Space, contrast: Array = main.contrast, of_repeats: bool = False) -> float:
        products = space.products().without_own_scale()
        traces = products.draws.by_source(products.of_errors) @ contrast @ contrast
        counts = [(source.name == "repeats") == of_repeats for source in space.measured.sources]
        return max(float(products.draws.signs * traces @ counts), 0.0)

    innermost = within or main
    units = {own.unit for own in innermost.replicates}
    outer = error_in(main.whitened)
    inner = min(error_in(innermost.whitened), outer)
    parts = {}
    if "trials" in units:
        parts["trials"] = inner
    if "channels" in units:
        if any(own.noise is not None for own in innermost.replicates):
            trials = ["repeats" if layer.is_matrix else "trials" for layer in comparable.layers]
            trials_alone = Space.whitened(error_model_of(comparable, trials).measure())
            parts["trials"] = min(error_in(trials_alone), inner)
        parts["cells"] = inner - parts.get("trials", 0.0)
    if within is not None:
        # The layers may have different kinds of groups, such as animals and fields of view.
        added: dict[str, float] = {}
        for own, alone in zip(main.replicates, np.diag(main.contrast), strict=True):
            if own.unit == "groups":
                excess = error_in(main.whitened, alone) - error_in(within.whitened, alone)
                added[own.noun] = added.get(own.noun, 0.0) + max(excess, ROUNDING**2)
        for noun, excess in added.items():
            parts[noun] = (outer - inner) * excess / sum(added.values())
    if "repeats" in units:
        parts["repeats"] = error_in(main.whitened, of_repeats=True)

    whole = sum(parts.values())
    if whole <= 0:
        return {}
    return {name: parts[name] / whole for name in sorted(parts, key=lambda name: -parts[name])}
