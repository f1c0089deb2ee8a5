"""TensorFlow Lite models, in (`read`) and out (`write`)."""

DEFAULT_SIGNATURE = "serving_default"
