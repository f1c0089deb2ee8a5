"""Stand-ins for built-in functions, on PoCL only.

PoCL calls a built-in out of line unless its library was built for this very processor, and each
call spills the whole tile of sums. These macros compile to an instruction or two.
"""

import re

_CHOICE = "({{ __auto_type p = (a); __auto_type q = (b); p {} q ? p : q; }})"


def stand_ins(text: str) -> str:
    """For the built-ins that `text` calls. Loads and stores are of global memory, at offset 0."""

    def called(pattern: str) -> list[str]:
        return sorted(set(re.findall(rf"\b{pattern}\(", text)))

    lines = [*_macro("min(a, b)", _CHOICE.format("<")), *_macro("max(a, b)", _CHOICE.format(">"))]
    for kind in called(r"convert_([a-z]+\d{0,2})"):
        cast = f"__builtin_convertvector(v, {kind})" if kind[-1].isdigit() else f"(({kind})(v))"
        lines += _macro(f"convert_{kind}(v)", cast)
    lines += [line for width in called(r"rescale_[a-z]+(\d*)") for line in _high_product(width)]
    vectors = re.findall(r"\b(?:load_as_floats|store_as_halves)\((\d+)", text)
    if widths := sorted({*vectors, *called(r"v(?:load|store)_half(\d*)")}):
        halves = [line for width in widths for line in _half_access(width)]
        lines += ["#if defined(__F16C__) || defined(__aarch64__)", *halves, "#endif"]
    # PoCL makes three copies of each kernel. Out of line, the body is compiled only once.
    # Unless told the width, LLVM would halve AVX-512's vectors, and so spill every tile.
    # Elsewhere it is inlined and inherits the kernel's `restrict`; its own would trip Oclgrind.
    lines += [
        "#define WORK_ITEM static __attribute__((noinline, min_vector_width(512)))",
        "#define ITEM_RESTRICT restrict",
        "#define OPAQUE_ZERO 0",
        "#else",
        "#define WORK_ITEM static inline",
        "#define ITEM_RESTRICT",
        "// Mesa unrolls any loop whose bounds it knows, whatever the pragma says.",
        "#define OPAQUE_ZERO ((int)get_work_dim() - 1)",
        "#endif",
    ]
    return "\n".join(["#ifdef POCL_DEVICE_ADDRESS_BITS", *lines])


def _macro(head: str, body: str) -> list[str]:
    return [f"#undef {head.partition('(')[0]}", f"#define {head} {body}"]


def _high_product(width: str) -> list[str]:
    def converted(value: str, kind: str) -> str:
        return f"__builtin_convertvector({value}, {kind}{width})" if width else f"({kind})({value})"

    product = f"{converted('a', 'long')} * {converted('b', 'long')} >> 32"
    return _macro(f"high_product{width}(a, b)", converted(product, "int"))


def _half_access(width: str) -> list[str]:
    if not width:
        return [
            *_macro("vload_half(zero, p)", "__builtin_load_halff(p)"),
            *_macro("vstore_half(v, zero, p)", "__builtin_store_halff(v, p)"),
        ]
    kind = f"loose_half{width}"
    widened = f"__builtin_convertvector(*(__global const {kind}*)(p), float{width})"
    narrowed = f"*(__global {kind}*)(p) = __builtin_convertvector(v, {kind})"
    return [
        f"typedef half {kind} __attribute__((ext_vector_type({width}), aligned(2)));",
        *_macro(f"vload_half{width}(zero, p)", widened),
        *_macro(f"vstore_half{width}(v, zero, p)", narrowed),
    ]
