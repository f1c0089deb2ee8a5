"""The `cl` target: OpenCL C 1.2, generated for each layer's shape."""

from graph_examples.backends.base import Backend, Options


def open_backend(options: Options) -> Backend:
    # Imported here, so that `discovery` can explain a pyopencl that does not load.
    from graph_examples.backends.cl.discovery import choose_device

    device = choose_device(options.device, options.thread_count)
    from graph_examples.backends.cl.backend import ClBackend

    return ClBackend(device, options)
