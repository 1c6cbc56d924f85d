"""The two figures of the diagonal-strip benchmark, outside the strip, with readouts fitted inside it."""

import numpy as np
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from benchmarks.perception.stage import Stage
from lcm.metrics.masks import match_objects, overlaps
from lcm.model import Model


def outside_the_strip(stage: Stage, model: Model) -> dict[str, float]:
    """A sprite that no slot matches is given the mean of every factor."""
    (inputs, factors, _), (test_inputs, test_factors, drawing) = (_slots(stage, model, s) for s in ("train", "unseen"))
    fitted, found = np.isfinite(inputs).all(1), np.isfinite(test_inputs).all(1)
    scores = []
    for factor, true in zip(factors.T, test_factors.T, strict=True):
        readout = make_pipeline(StandardScaler(), SVR(C=10, epsilon=0.02))
        readout.fit(inputs[fitted], (factor[fitted] - factor.mean()) / factor.std())
        read = np.zeros(len(true))
        read[found] = readout.predict(test_inputs[found])
        scores.append(r2_score(true, factor.mean() + factor.std() * read))
    return {"identifiability_r2": round(float(np.mean(scores)), 4), "reconstruction_r2": round(drawing, 4)}


def _slots(stage: Stage, model: Model, split: str) -> tuple[np.ndarray, np.ndarray, float]:
    """Each sprite's attributes as the model gives them, its true factors, and R² over all pixels."""
    drawn, scenes = stage.held_out(split)
    inference = model.infer(scenes)
    assert inference.masks is not None
    assert inference.reconstruction is not None
    values, inputs, factors = inference.objects.values.nan_to_num().numpy(), [], []
    for row, table in enumerate(overlaps(np.array([scene.mask for scene in drawn]), inference.masks.numpy())):
        slots = {index: slot for slot, index in match_objects(table).items()}
        for index, entry in enumerate(drawn[row].truth["objects"]):
            inputs.append(values[row, slots[index]] if index in slots else np.full(values.shape[2], np.nan))
            factors.append([*entry["attributes"].values(), entry["label"] == "square"])
    pixels = np.array([scene.image for scene in drawn]).reshape(len(drawn), -1) / 255
    drawing = r2_score(pixels, inference.reconstruction.flatten(1).numpy(), multioutput="variance_weighted")
    return np.array(inputs), np.array(factors), float(drawing)
