"""Writes a bundle's example.c, which goes from a frame to the answers that its model gives."""

from textwrap import indent

from graph_examples.backends.native import sources

# What takes the place of ANSWERS in `c/examples/frames.c`, by the model's task.
_PRINTING = {
    "detect": r"""const ge_detection *box;
for (size_t count = ge_detections(model, &box); count--; box++)
    printf("%d %s %.2f [%.0f, %.0f, %.0f, %.0f]\n", box->id, box->label, box->score,
           box->left, box->top, box->right, box->bottom);
""",
    "classify": r"""const ge_class *best;
for (size_t count = ge_top(model, &best); count--; best++)
    printf("%d %s %.4f\n", best->id, best->label, best->score);
""",
    "segment": r"""const ge_segment *part;
for (size_t count = ge_segments(model, &part); count--; part++)
    printf("%d %s %.1f%%\n", part->id, part->label, 100 * part->share);
""",
    None: r"""for (size_t i = 0; !failed && i < ge_output_count(model); i++) {
    const ge_tensor *output = ge_output(model, i); /* ge_output_values has its elements. */
    printf("%s: %zu values of %s\n", output->name, output->elements, output->type);
}
""",
}


def example(name: str, takes_one_frame: bool, decoded_task: str | None) -> str:
    """Give the text. A model that takes anything but one picture is run on tensors."""
    text = sources.read(f"examples/{'frames' if takes_one_frame else 'tensors'}.c")
    printing = indent(_PRINTING[decoded_task], "    ")
    return sources.named(text.replace("    ANSWERS\n", printing), name)
