"""TensorFlow Lite models, in (`read`) and out (`write`)."""
