"""A patch with its labels and a model's mask, as a small picture."""

import base64
import io

import numpy as np
from PIL import Image
from scipy import ndimage

from src_models.config import TUMOR
from src_models.inference.predictor import Predictor
from training.data.labels import IGNORED
from training.data.patch import Patch, resized_labels
from training.scores.evaluation import predict_mask

THUMBNAIL_SIDE = 256
_LABELLED, _PREDICTED = (255, 220, 0), (0, 255, 0)  # Green, as in the viewer.


def overlay(patch: Patch, model: Predictor) -> str:
    """A thumbnail with the labelled tumor outlined and the predicted filled, as a base64 JPEG."""
    image, labels = patch.read()
    predicted = predict_mask(model, image, patch.mpp)
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    labels, predicted = (resized_labels(mask, image.size) for mask in (labels, predicted))
    pixels = np.array(image)
    pixels[predicted] = 0.6 * pixels[predicted] + 0.4 * np.array(_PREDICTED)
    pixels[labels == IGNORED] //= 2
    pixels[(labels == TUMOR) & ~ndimage.binary_erosion(labels == TUMOR, iterations=2)] = _LABELLED
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=85)
    return base64.b64encode(buffer.getvalue()).decode()
