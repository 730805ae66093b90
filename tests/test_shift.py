import itertools

import numpy as np
import pytest
import torch
from harness import domains, fixed, tracked

from coalign.domain import jmmd, mmd, shift_test


@pytest.mark.parametrize("sizes", [(30, 45), (45, 2)])
def test_statistic_is_the_unbiased_estimate_on_either_path(sizes, small_tiles):
    source, target = domains(*sizes)
    kernels = [tracked(0.5, 1), [fixed(2)]]
    fused, plain = (
        shift_test(source, target, each, permutations=200, generator=torch.Generator().manual_seed(1))
        for each in (kernels, [[kernel.forward for kernel in layer] for layer in kernels])
    )
    assert fused.statistic == pytest.approx(jmmd(source, target, kernels).item(), abs=1e-5)
    assert fused == pytest.approx(plain, abs=1e-5)


def test_p_value_matches_full_enumeration():
    rows = torch.randn(7, 2) + torch.tensor([[1.0]] * 3 + [[0.0]] * 4)
    deals = [(list(few), [i for i in range(7) if i not in few]) for few in itertools.combinations(range(7), 3)]
    values = [mmd(rows[few].double(), rows[many].double()) for few, many in deals]
    exact = np.mean([value >= values[0] for value in values])
    assert shift_test(rows[:3], rows[3:], permutations=20_000).p_value == pytest.approx(exact, abs=0.012)


@pytest.mark.parametrize("draw", [torch.randn, lambda *shape: torch.randint(2, shape)], ids=["normal", "binary"])
def test_false_alarm_rate(draw):
    alarms = np.mean([shift_test(draw(25, 2), draw(15, 2), permutations=99).p_value <= 0.05 for _ in range(600)])
    assert 0.02 < alarms < 0.075


def test_a_shift_is_found_and_constant_rows_are_not_one():
    assert shift_test(np.random.default_rng(0).normal(size=(200, 5)), torch.randn(200, 5) + 0.3).p_value < 0.01
    assert shift_test(torch.ones(900, 2), torch.ones(40, 2)).p_value == 1


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="target must be finite"):
        shift_test(torch.ones(3, 2), torch.full((3, 2), torch.nan))
    with pytest.raises(ValueError, match="permutations"):
        shift_test(torch.ones(3, 2), torch.ones(3, 2), permutations=0)
