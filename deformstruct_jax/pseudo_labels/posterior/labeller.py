"""Expectation-maximisation that alternates between the chain and the cross-fitted classifier."""

import numpy as np
from jaxtyping import Float

from deformstruct_jax.pseudo_labels.offline.labeller import Labeller, Spans, exclude_negatives
from deformstruct_jax.pseudo_labels.posterior.chain import Posterior, infer_posterior
from deformstruct_jax.pseudo_labels.posterior.grid import BoundaryGrid
from deformstruct_jax.pseudo_labels.posterior.priors import SPREADS, initialize_priors, update_priors

_SPREAD_ROUND, _SPREAD_POINT_COUNT, _SPREAD_EMISSION_WEIGHT = 2, 400, 0.2
_SPREAD_LOG_PRIOR = (-3.0, -3.0, 0.0)
"""Favours the widest of `SPREADS`, since a few points can be near the centres by chance."""


class PosteriorLabeller(Labeller):
    frequency_exponent, ratio_floor = 0.75, 0.3

    def initialise_estimates(self, max_initial_lengths: Float[np.ndarray, " class"]) -> None:
        self._grids = [
            BoundaryGrid.from_points(sequence.times, sequence.length) for sequence in self.sequences
        ]
        self.priors = initialize_priors(self.sequences, max_initial_lengths)
        self.background_bias, self.round_index = 0.0, 0

    def run_round(self) -> Spans:
        """Infer each sequence's spans, then refit the grids, the priors and the classifier to them."""
        if self.round_index == _SPREAD_ROUND and self.config.centre_prior:
            self.priors = self.priors._replace(spread=self._select_spread())
        spans, moments = [], []
        for index, sequence in enumerate(self.sequences):
            if len(sequence.times):
                posterior = self._infer_sequence(index, self._compute_emission(index), self.priors.spread)
                self._grids[index] = self._grids[index].refine(posterior.boundary_mass)
                spans.append(posterior.spans[self.span_indices[index]])
                moments.append(posterior.moments)
                if self.round_index:
                    self.classifier.add_targets(index, posterior.coverage)
            else:
                spans.append(np.zeros((0, 2)))
        self.priors = update_priors(self.priors, moments)
        location, scale = self.priors.log_length
        for index, sequence in enumerate(self.sequences):
            # Spans inferred without a classifier would teach it that an action's context is the action.
            if not (self.round_index and len(sequence.times)):
                self.add_point_targets(index, np.exp(location + scale**2 / 2))
        self.classifier.fit()
        self.background_bias = self.estimate_background_bias()
        self.round_index += 1
        return spans

    def _compute_emission(self, index: int) -> Float[np.ndarray, "time class+1"]:
        """Snippets are correlated, so an action of typical length counts as `config.evidence` snippets."""
        if not self.round_index:
            return np.zeros((self.sequences[index].length, self.class_count + 1))
        emission = self.predict_log_ratios(index, self.background_bias)
        emission *= self.config.evidence / np.exp(self.priors.log_length[0].mean())
        exclude_negatives(emission, self.sequences[index])
        return emission

    def _infer_sequence(
        self, index: int, emission: Float[np.ndarray, "time class+1"], spread: float
    ) -> Posterior:
        sequence, priors = self.sequences[index], self.priors._replace(spread=spread)
        grid, embedding = self._grids[index], self.embeddings[index]
        return infer_posterior(
            grid, sequence.labels, emission, embedding, priors, self.config, sequence.given_spans
        )

    def _select_spread(self) -> float:
        """Return the one of `SPREADS` with the highest posterior probability on a subset of the sequences.

        The emission is down-weighted because the classifier was fitted under the widest spread.
        """
        point_counts = np.array([len(sequence.times) for sequence in self.sequences])
        stride = max(point_counts.sum() // _SPREAD_POINT_COUNT, 1)
        log_posterior = np.array(_SPREAD_LOG_PRIOR)
        for index in np.flatnonzero(point_counts)[::stride].tolist():
            emission = _SPREAD_EMISSION_WEIGHT * self._compute_emission(index)
            log_posterior += [
                self._infer_sequence(index, emission, spread).log_evidence for spread in SPREADS
            ]
        return SPREADS[log_posterior.argmax()]
