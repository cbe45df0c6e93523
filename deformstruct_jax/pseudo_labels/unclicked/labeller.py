"""Expectation-maximisation for a model in which each action is clicked with an unknown probability."""

from itertools import batched

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import expit, logit

from deformstruct_jax.batching.sequences import Candidates
from deformstruct_jax.core.segments import get_width
from deformstruct_jax.pseudo_labels.offline.embedding import compute_prefix_sums
from deformstruct_jax.pseudo_labels.offline.labeller import (
    EXCLUSION_PENALTY,
    Labeller,
    Spans,
    accumulate_boundaries,
    compute_class_means,
    exclude_negatives,
    measure_point_distances,
)
from deformstruct_jax.pseudo_labels.posterior.labeller import PosteriorLabeller
from deformstruct_jax.pseudo_labels.posterior.priors import (
    SPREADS,
    compute_click_log_density,
    estimate_log_lengths,
)
from deformstruct_jax.pseudo_labels.unclicked.instances import cluster_segments, compute_median_span
from deformstruct_jax.pseudo_labels.unclicked.priors import (
    SequencePriors,
    compute_class_penalties,
    list_lengths,
)
from deformstruct_jax.pseudo_labels.unclicked.semi_markov import Potentials, SegmentPosterior, infer_segments

_BATCH_SIZE = 64
_MAX_LENGTH_FACTOR = 6
_INITIAL_SHARE, _MAX_SHARE = 0.5, 0.95
_REGION_PRIOR_COUNT, _CLASS_PRIOR_COUNT = 4, 10
_CLASS_PENALTY_WEIGHTS = (0, 0.5, 1, 1.5, 2)
"""By round. Classifier errors are correlated within a video, but early penalties leave too few targets."""
_MAX_HOMOGENEITY_LENGTH = 7
"""The homogeneity term grows with a segment's length, and would split actions that are longer than this."""
ROUND_COUNT = len(_CLASS_PENALTY_WEIGHTS)


class UnclickedLabeller(Labeller):
    """A sequence has three regions, each with its own share: before, between and after its clicks."""

    frequency_exponent, ratio_floor = PosteriorLabeller.frequency_exponent, PosteriorLabeller.ratio_floor
    min_point_distance = 1.0
    spread = SPREADS[-1]

    def initialise_estimates(self, max_initial_lengths: Float[np.ndarray, " class"]) -> None:
        distances = _INITIAL_SHARE * measure_point_distances(self.sequences)
        log_lengths = np.log(np.minimum(distances, max_initial_lengths[self.labels]).clip(1))
        location = compute_class_means(log_lengths, self.labels, self.class_count, prior_count=1)
        self.priors = SequencePriors.from_labels(
            self.labels, np.stack([location, np.full_like(location, 0.8)])
        )
        longest_sequence = max(sequence.length for sequence in self.sequences)
        self.lengths = list_lengths(
            min(int(_MAX_LENGTH_FACTOR * max_initial_lengths.max()) + 1, longest_sequence)
        )
        self._homogeneity = [self._compute_homogeneity(values) for values, _ in self.embeddings]
        self._region_logits = np.full((len(self.sequences), 3), logit(_INITIAL_SHARE))
        self._class_logits = np.zeros(self.class_count)
        counts = [np.bincount(sequence.labels, minlength=self.class_count) for sequence in self.sequences]
        self._class_penalties = compute_class_penalties(np.array(counts, float))
        self.background_bias, self.round_index = 0.0, 0
        self.candidates: list[Candidates] = []

    def run_round(self) -> Spans:
        """Infer the clicked and unclicked actions, then refit the shares, the priors and the classifier."""
        model, posteriors = self.priors.build_model(self.lengths), []
        for indices in batched(range(len(self.sequences)), _BATCH_SIZE):
            posteriors += infer_segments(model, [*map(self._build_potentials, indices)], self.class_count)
        spans, moments, self.candidates = [], [], []
        for index, posterior in enumerate(posteriors):
            sequence_spans, sequence_moments, is_clicked = self._summarise_clicked(index, posterior)
            spans.append(sequence_spans[self.span_indices[index]])
            moments.append(sequence_moments)
            if self.round_index:
                self.candidates.append(cluster_segments(*(values[~is_clicked] for values in posterior[:3])))
                self.classifier.add_targets(index, self._compute_coverage(index, posterior))
        log_length = estimate_log_lengths(self.labels, np.concatenate(moments).T, self.class_count)
        self.priors = self.priors._replace(log_length=log_length)
        if self.round_index:
            self.priors = self.priors.update_transitions(sum(item.transition_counts for item in posteriors))
            self._update_shares()
        else:
            for index in range(len(self.sequences)):
                self.add_point_targets(index, np.exp(log_length[0] + log_length[1] ** 2 / 2))
        self.classifier.fit()
        self.background_bias = self.estimate_background_bias()
        self.round_index += 1
        return spans

    def _compute_homogeneity(
        self, values: Float[np.ndarray, "time component"]
    ) -> Float[np.ndarray, "time length"]:
        """Return the variance that each segment's mean explains, as in the chain of `posterior`."""
        sums = compute_prefix_sums(values - values.mean(axis=0, dtype="f4")).astype("f4")
        scores = np.zeros((len(values), len(self.lengths)), "f4")
        for column, length in enumerate(self.lengths[self.lengths <= len(values)]):
            totals = sums[length:] - sums[:-length]
            scores[: len(totals), column] = np.vecdot(totals, totals) / (length + 2)
        return scores

    def _build_potentials(self, index: int) -> Potentials:
        sequence, count = self.sequences[index], self.class_count
        emission, homogeneity = np.zeros((sequence.length, count + 1)), self.config.homogeneity
        if self.round_index:
            emission = self.predict_log_ratios(index, self.background_bias)
            emission = (emission - emission[:, -1:]) * (self.config.evidence / self.priors.typical_length)
            homogeneity *= min(_MAX_HOMOGENEITY_LENGTH / self.priors.typical_length, 1)
        exclude_negatives(emission, sequence)
        given_spans, point_rows = sequence.given_spans, sequence.times.astype(int)
        for row, span, label in zip(point_rows, given_spans, sequence.labels, strict=True):
            start, stop = (row, row + 1) if np.isnan(span[0]) else span.round().astype(int)
            emission[min(start, row) : max(stop, row + 1), np.arange(count + 1) != label] -= (
                2 * EXCLUSION_PENALTY
            )
        sums = compute_prefix_sums(emission)[:, np.minimum(np.arange(2 * count + 1), count)]
        region_logits = self._region_logits[index, self._find_regions(index, np.arange(sequence.length + 1))]
        shares = expit(region_logits[:, None] + self._class_logits).clip(max=_MAX_SHARE)
        starts, penalty_weight = -sums, _CLASS_PENALTY_WEIGHTS[self.round_index]
        starts[:, :count] += np.log1p(-shares) + penalty_weight * self._class_penalties[index]

        rows = np.arange(sequence.length)[:, None]
        first_points = np.searchsorted(sequence.times, rows)
        point_counts = np.searchsorted(sequence.times, rows + self.lengths) - first_points
        offsets = (np.append(sequence.times, 0)[first_points] - rows) / self.lengths - 0.5
        click = compute_click_log_density(offsets, (4.0 * self.lengths) ** -2, self.spread) - np.log(
            self.lengths
        )
        segments = np.select([point_counts == 1, point_counts > 1], [click, -3 * EXCLUSION_PENALTY])
        segments += homogeneity * self._homogeneity[index]
        segments += self.config.change_weight * self.embeddings[index].novelty[:-1, None]
        segments[given_spans[~np.isnan(given_spans)].round().astype(int) % sequence.length] += (
            EXCLUSION_PENALTY / 2
        )
        return Potentials(starts, sums, segments)

    def _find_regions(self, index: int, times: np.ndarray) -> Int[np.ndarray, " time"]:
        points = self.sequences[index].times
        return np.searchsorted(points[[0, -1]] if len(points) else points, times)

    def _summarise_clicked(
        self, index: int, posterior: SegmentPosterior
    ) -> tuple[Float[np.ndarray, "point 2"], Float[np.ndarray, "point 2"], Bool[np.ndarray, " segment"]]:
        """Return each point's span and moments of its log length, and which segments contain a point."""
        times = self.sequences[index].times
        first_points, stop_points = np.searchsorted(times, posterior.spans).T
        spans, moments = times[:, None] + [-0.5, 0.5], np.zeros((len(times), 2))
        for point in range(len(times)):
            if (contains := (first_points <= point) & (point < stop_points)).any():
                segments, probabilities = posterior.spans[contains], posterior.probabilities[contains]
                spans[point] = compute_median_span(segments, probabilities)
                moments[point] = np.average(np.log(get_width(segments))[:, None] ** [1, 2], 0, probabilities)
        return spans, moments, stop_points > first_points

    def _compute_coverage(self, index: int, posterior: SegmentPosterior) -> Float[np.ndarray, "time class+1"]:
        mass = np.outer(posterior.probabilities, [1, -1])
        shape = (self.sequences[index].length, self.class_count + 1)
        coverage = accumulate_boundaries(mass, posterior.spans, posterior.states, shape)
        coverage[:, -1] = 1 - coverage.sum(axis=1)
        return coverage

    def _update_shares(self) -> None:
        """Estimate the share of each region and of each class, shrunk toward the overall share."""
        regions, classes = np.zeros((2, len(self.sequences), 3)), np.zeros((2, self.class_count))
        classes[0] = np.bincount(self.labels, minlength=self.class_count)
        for index, (spans, labels, probabilities) in enumerate(self.candidates):
            regions[0, index, 1] = len(self.sequences[index].times)
            np.add.at(regions[1, index], self._find_regions(index, spans[:, 0]), probabilities)
            np.add.at(classes[1], labels, probabilities)
        share = min(classes[0].sum() / classes.sum(), _MAX_SHARE)

        def compute_logits(counts: np.ndarray, prior_count: int) -> np.ndarray:
            return logit((counts[0] + prior_count * share) / (counts.sum(axis=0) + prior_count))

        self._region_logits = compute_logits(regions, _REGION_PRIOR_COUNT)
        self._class_logits = compute_logits(classes, _CLASS_PRIOR_COUNT) - logit(share)
