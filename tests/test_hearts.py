"""One heart under two names, or at two sites."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedlv.data.checks import check_site, require_sound
from fedlv.data.hearts import same_hearts, texture_of
from fedlv.data.site import open_site
from fedlv.errors import UserError
from layouts import subject, write_acdc, write_nnunet


def test_phases_under_unrelated_names_are_one_heart(tmp_path):
    problems = check_site(open_site(write_nnunet(tmp_path, (1, 2, 3), "case{index}")))
    assert len(problems) == 3
    for number, problem in enumerate(problems):
        assert f"case{2 * number} and case{2 * number + 1} are one heart" in problem


def test_a_heart_at_two_sites_is_refused(tmp_path):
    one, other, third = (open_site(write_acdc(tmp_path / str(n), n)) for n in [(1, 2), (3, 4), (2, 5)])
    assert require_sound(one, other) == []
    with pytest.raises(UserError, match=r"patient002.*at another site") as refusal:
        require_sound(one, other, third)
    assert len(str(refusal.value).splitlines()) == 2


@given(st.integers(1, 6), st.integers(0, 3), st.booleans(), st.sampled_from([1, -1]), st.floats(0.6, 1.6))
def test_a_heart_is_known_however_it_is_stored(number, turns, mirrored, direction, gamma):
    systole = np.rot90(subject(number)[0][1, 1:][::direction], turns, (1, 2)).astype(np.float32) ** gamma
    images = [*(subject(each)[0][0] for each in range(1, 7)), systole[:, ::-1] if mirrored else systole]
    assert same_hearts([texture_of(image.astype(np.float32)) for image in images], range(7)) == [
        (number - 1, 6)
    ]


def test_shared_padding_makes_no_two_hearts_one():
    images = [
        np.pad(subject(number)[0][0], ((0, 0), (60, 70), (90, 20)), constant_values=7) for number in (1, 2)
    ]
    assert same_hearts([texture_of(image.astype(np.float32)) for image in images], range(2)) == []
