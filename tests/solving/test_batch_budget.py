import pytest

from ctkit.solving.budget import BatchBudget, Deadline


@pytest.mark.parametrize("without_steps", [0, 1, 4])
def test_the_first_batch_that_takes_steps_sets_them_for_the_others(without_steps):
    budget = BatchBudget(Deadline(1000), cases=10, max_steps=None)
    for _ in range(without_steps):
        assert budget.accepts(1, budget.next_batch(1), steps=0, out_of_time=False, set_up=None)
    share = budget.next_batch(1)
    assert share.seconds <= 1000 / (10 - without_steps)
    assert budget.accepts(1, share, steps=7, out_of_time=True, set_up=0)
    assert budget.max_steps == 7
