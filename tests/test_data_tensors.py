"""``score`` takes the tensors that ``fit`` takes."""

import numpy as np
import pytest
from test_data_arrays import Tensor

from gputree import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier
from gputree.runtime.devices import move

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["dlpack", "torch"])
def to_tensor(request):
    if request.param == "dlpack":
        return lambda array: Tensor(move(array, "cuda:0"), requires_grad=array.dtype.kind == "f")
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    return lambda array: torch.tensor(array, device="cuda", requires_grad=array.dtype.kind == "f")


@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize(
    ("model", "dtype"),
    [
        (DecisionTreeClassifier(), np.int64),
        (DecisionTreeRegressor(), np.float32),
        (RandomForestClassifier(2), np.float32),
    ],
)
def test_score_of_tensors_equals_that_of_arrays(to_tensor, model, dtype, n_outputs):
    random = np.random.default_rng(0)
    X, weights = random.random((40, 2), np.float32), random.random(40)
    y = (X[:, :n_outputs] * 3).astype(int).squeeze().astype(dtype)
    model.set_params(max_depth=1, engine="array", random_state=0)
    expected = model.fit(X, y, weights).score(X, y, weights)
    assert 0 < expected < 1
    tensors = [to_tensor(array) for array in (X, y, weights)]
    assert model.fit(*tensors).score(*tensors) == expected
    assert model.score(X, *tensors[1:]) == model.score(tensors[0], y, weights) == expected
