"""The default method: a network trained with JMMD and a linear discriminant label the target for each other.

Each round the network takes some steps, both score the target, the scores are smoothed over its neighbour
graph, and the result gives the next round its pseudo-labels and its estimate of the target's class shares.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from coalign.adapt.history import History
from coalign.adapt.pseudo_labels import Discriminant, Graph, class_moments, most_confident, neighbour_scores
from coalign.adapt.published import WIDTH, jan_kernels
from coalign.domain import jmmd, shift_test

_INPUT_LENGTH = 16.0  # of a typical row of 256 components, beside noise of 1 in each
_BATCH = 128
_WARM_UP, _RAMP, _ROUNDS = 3, 10, 15  # in rounds: without pseudo-labels; until all count; in all
_MAX_GRAPH_ROWS, _MAX_TESTED_ROWS = 5000, 1000


@dataclass(frozen=True)
class Recipe:
    """The weight of each part. One recipe serves all data; the ablation benchmark sets parts to zero."""

    members: int = 3
    components: int = 256
    jmmd: float = 2.5
    pseudo_labels: float = 1.25
    discriminant: float = 3.0
    smoothing: float = 0.8
    share_weights: float = 1.0  # exponent of the target-to-source class ratio in JMMD's source weights
    share_prior: float = 0.5  # and in the predictions, where it doubles for a large change
    large_change: float = 0.33  # the share of rows that would have to change class
    noise: float = 1.0


def default_steps(rows: int) -> int:
    return _ROUNDS * min(max(rows // 100, 40), 400)


class Member(nn.Module):
    trust: Tensor
    prior: Tensor

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.hidden, self.head = nn.Linear(inputs, WIDTH), nn.Linear(WIDTH, classes)
        self.discriminant = Discriminant(inputs, classes)
        self.register_buffer("trust", torch.zeros(()))
        self.register_buffer("prior", torch.zeros(classes))

    def features(self, rows: Tensor) -> Tensor:
        return self.hidden(rows * min(_INPUT_LENGTH, rows.shape[1] ** 0.5)).relu()

    def scores(self, rows: Tensor, features: Tensor) -> Tensor:
        """Logits at the source's class shares."""
        logits = self.head(features)
        return logits - logits.mean(1, keepdim=True) + self.trust * self.discriminant(rows)


class Ensemble(nn.Module):
    def __init__(self, inputs: int, classes: int, members: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(Member(inputs, classes) for _ in range(members))

    def predict(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The members' mean class probabilities, and the first one's features."""
        members: list[Member] = list(self.members)  # type: ignore[arg-type]
        features = [member.features(rows) for member in members]
        votes = [
            (m.scores(rows, hidden) + m.prior).softmax(1) for m, hidden in zip(members, features, strict=True)
        ]
        return torch.stack(votes).mean(0), features[0]


def _doubt(member: Member, target: Tensor) -> float:
    """Under 1 where network and discriminant hardly ever disagree: smoothing would spoil more than it mends."""
    disputed = member.head(member.features(target)).argmax(1) != member.discriminant(target).argmax(1)
    return min(1.0, disputed.float().mean().item() / 0.03)


class Cotraining:
    """What the members' runs share."""

    def __init__(self, source: Tensor, labels: Tensor, target: Tensor | None, recipe: Recipe) -> None:
        self.source, self.labels, self.target, self.recipe = source, labels, target, recipe
        self.classes = int(labels.max()) + 1
        self.moments = class_moments(source, labels, self.classes)
        self.source_shares = self.moments[0] / len(labels)
        self.probe = torch.randperm(len(source), device=source.device)[:_MAX_GRAPH_ROWS]
        # Drawing noise at each step would cost as much as the network.
        self.noise = torch.randn(4096, source.shape[1], device=source.device) * (recipe.noise / _INPUT_LENGTH)
        self.kernels = jan_kernels()
        # The source shows how far neighbours in this kind of data share a label.
        self.vote_accuracy, self.agreement = neighbour_scores(source[self.probe], labels[self.probe])
        # The discriminant and the graph steady a network that has more columns than it can learn from. With
        # few columns it needs neither, and they would only blunt its boundaries.
        self.wideness = min(1.0, source.shape[1] / _INPUT_LENGTH**2)
        self.smoothing = recipe.smoothing * self.agreement**2 * self.wideness**0.5
        if target is not None:
            self.graph = Graph(target)
            # Two samples of one distribution differ by chance, and forcing them together bends the classes.
            rows = source[self.probe[:_MAX_TESTED_ROWS]], target[:: -(-len(target) // _MAX_TESTED_ROWS)]
            test = shift_test(rows[0], rows[1], permutations=199, generator=torch.Generator().manual_seed(0))
            self.adapting = 1.0 if test.p_value <= 0.02 else 0.02

    def train(self, steps: int, history: History) -> Ensemble:
        ensemble = Ensemble(self.source.shape[1], self.classes, self.recipe.members).to(self.source.device)
        for member in ensemble.members:
            assert isinstance(member, Member)
            self._train_member(member, steps, history)
        return ensemble

    def _train_member(self, member: Member, steps: int, history: History) -> None:
        optimizer = torch.optim.AdamW(member.parameters(), weight_decay=0.1, fused=True)
        member.discriminant.fit(*self.moments)
        guesses, ratios, doubt = None, torch.ones_like(self.source_shares), 1.0
        for round_ in range(_ROUNDS):
            ramp = min(1.0, (round_ + 1 - _WARM_UP) / _RAMP)
            for step in range(steps * round_ // _ROUNDS, steps * (round_ + 1) // _ROUNDS):
                optimizer.param_groups[0]["lr"] = 2e-3 * min(1, 3 * (1 - step / steps))
                history.descend(optimizer, self._terms(member, guesses, ratios, ramp))
            if round_ + 1 >= _WARM_UP:
                with torch.no_grad():
                    member.trust.fill_(self._trust(member))
                    if self.target is not None:
                        doubt = _doubt(member, self.target) if guesses is None else doubt
                        guesses, ratios = self._relabel(member, self.target, ramp + 1 / _RAMP, doubt)

    def _terms(self, member: Member, guesses: Tensor | None, ratios: Tensor, ramp: float) -> dict[str, Tensor]:
        picked = torch.randint(len(self.source), (_BATCH,), device=self.source.device)
        batch, labels = self.source.index_select(0, picked), self.labels[picked]
        if self.target is not None:
            unlabelled = torch.randint_like(picked, len(self.target))
            batch = torch.cat((batch, self.target.index_select(0, unlabelled)))
        offset = int(torch.randint(len(self.noise) - len(batch), ()))
        features = member.features(batch.add_(self.noise[offset : offset + len(batch)]))
        logits = member.head(features)
        terms = {"classification": cross_entropy(logits[:_BATCH], labels, label_smoothing=0.05)}
        if self.target is not None and self.recipe.jmmd:
            ours, theirs = zip(features.chunk(2), logits.softmax(1).chunk(2), strict=True)
            # Weighted to the target's class shares, or JMMD would force the source's shares on it.
            weights = ratios[labels] ** self.recipe.share_weights
            # Until those are known, only classes that form clusters can withstand it.
            strength = self.adapting * self.recipe.jmmd * max(self.agreement**4, ramp / 2)
            terms["discrepancy"] = strength * jmmd(ours, theirs, self.kernels, source_weights=weights)
        if guesses is not None and self.recipe.pseudo_labels:
            # The offset explains the guesses' class shares, so the network does not learn and amplify them.
            misfit = cross_entropy(logits[_BATCH:] + ratios.log(), guesses.index_select(0, unlabelled))
            terms["pseudo-labels"] = self.adapting * self.recipe.pseudo_labels * ramp * misfit
        return terms

    def _trust(self, member: Member) -> float:
        """The discriminant's weight: none where the source's classes need the network's curved boundaries."""
        rows, labels = self.source[self.probe], self.labels[self.probe]
        network, linear = (
            (scores.argmax(1) == labels).float().mean().item()
            for scores in (member.head(member.features(rows)), member.discriminant(rows))
        )
        curved = max(self.vote_accuracy, network - 0.2)  # the network's score is flattered by memorising
        return self.recipe.discriminant * self.wideness * min(1.0, max(0.0, 2 - (curved - linear) / 0.08))

    def _relabel(self, member: Member, target: Tensor, share: float, doubt: float) -> tuple[Tensor, Tensor]:
        """The target's guessed class probabilities, and each class's share there over that in the source."""
        scores = self.graph.smooth(member.scores(target, member.features(target)), self.smoothing * doubt)
        guesses = (scores + member.prior).softmax(1)
        # Shrinkage towards the source's shares keeps a handful of target rows from ruling any class out.
        imagined = max(0.01, min(1.0, 10 * self.classes / len(target)) ** 2)
        ratios = (guesses.mean(0) / self.source_shares + imagined) / (1 + imagined)
        # A small change of shares is mostly error, and believing it would feed on itself. A large one is real.
        change = ((ratios - 1) * self.source_shares).abs().sum() / 2
        room = min(1.0, (1 - 1 / self.classes) / 0.9)  # few classes cannot change as much
        large = self.recipe.large_change * room
        belief = self.recipe.share_prior * (1 + (change / large).clamp_max(1).square())
        member.prior.copy_(belief * ratios.log())
        chosen, labels = most_confident(guesses, share)
        guessed = class_moments(target[chosen], labels, self.classes)
        # Where neighbours share labels the guesses are good, and the target's own class means should lead.
        kept = max(0.02, 1 - self.agreement)
        member.discriminant.fit(*(kept * old + new for old, new in zip(self.moments, guessed, strict=True)))
        return guesses, ratios
