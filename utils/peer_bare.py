"""The least that classifies a picture with ONNX Runtime: the yardstick of our start-up time.

Usage: ORT_DISABLE_TELEMETRY=1 python peer_bare.py MODEL.onnx IMAGE THREADS
"""

import sys

import numpy as np
import onnxruntime
from PIL import Image

if __name__ == "__main__":
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(sys.argv[3])
    session = onnxruntime.InferenceSession(sys.argv[1], options)
    tensor = session.get_inputs()[0]
    _, channels, height, width = tensor.shape
    picture = Image.open(sys.argv[2]).convert("RGB").resize((width, height))
    pixels = (np.asarray(picture, np.float32).transpose(2, 0, 1)[:channels] - 114) / 58
    print(session.run(None, {tensor.name: np.resize(pixels, tensor.shape)})[0][0].argmax())
