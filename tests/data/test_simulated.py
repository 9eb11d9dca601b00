import numpy as np
import pytest

from connfit import InputError, simulate


def test_the_default_data_stay_as_released():
    data = simulate()
    # The values are compared, and not the digest, since the last bit varies between processors.
    assert (data.inputs[4, 47, 147], data.outputs[4, 47, 147]) == pytest.approx(
        (0.016246102, 0.688228898)
    )
    assert data.input.groups is data.input.identities is data.output.identities is None
    assert data.planted.plane is None


def test_a_rotation_turns_the_output_in_its_plane_and_changes_nothing_else():
    plain, turned = (simulate(20, 8, noise=0, rotation=angle) for angle in (0, 90))
    plane = turned.planted.plane
    assert np.array_equal(plain.inputs, turned.inputs) and turned.planted.angle == 90
    assert np.allclose(plain.y @ plain.y.T, turned.y @ turned.y.T)
    assert np.allclose(turned.y @ plane[1], plain.y @ plane[0])
    assert np.linalg.matrix_rank(np.vstack([plain.X, plane])) == 8
    assert np.linalg.matrix_rank(turned.y - plain.y, tol=1e-9) == 2


def test_animals_are_named_and_do_not_depend_on_how_many_follow():
    few, many = (simulate(7, 9, rotation=10, n_animals=n) for n in (2, 5))
    assert np.array_equal(few.inputs, many.inputs[..., :14])
    assert np.array_equal(few.outputs, many.outputs[..., :14])
    assert few.input.channels[13] == few.output.channels[13] == "animal 2/channel 7"
    assert few.input.groups == few.output.groups == ("animal 1",) * 7 + ("animal 2",) * 7
    assert few.input.matching_names == few.output.matching_names
    assert few.input.matching_names[6::7] == ("channel 7", "channel 7")


@pytest.mark.parametrize("spread", [0, 0.2])
def test_animals_vary_around_the_planted_circuit(spread):
    one = simulate(5, 20, 1, noise=0)
    data = simulate(5, 20, 1, noise=0, n_animals=100, animal_spread=spread)
    inputs, outputs = (np.array(np.split(layer, 100, axis=1)) for layer in (data.X, data.y))
    circuits = np.linalg.pinv(inputs) @ outputs
    assert circuits.mean(axis=0) == pytest.approx(np.linalg.pinv(one.X) @ one.y, abs=0.07)
    for values in (inputs, circuits):
        assert spread / 4 <= values.std(axis=0).mean() < 2 * spread + 1e-12


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_inputs": 100_000_000}, "24,000,000,000 values, and the limit is 250,000,000"),
        ({"n_inputs": np.int64(2**62)}, "limit is 250,000,000"),
        ({"n_trials": 10**9}, "limit is 250,000,000"),
        ({"n_animals": 10**9}, "limit is 250,000,000"),
        ({"n_stimuli": 5001}, "limit is 5,000"),
        ({"n_animals": 0}, "n_animals must be"),
        ({"animal_spread": -1}, "animal_spread must be"),
        ({"rotation": True}, "angle in degrees"),
        ({"rotation": np.nan}, "angle in degrees"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        simulate(**settings)
