"""Stand-ins for built-in functions, on PoCL only.

PoCL calls a built-in out of line unless its library was built for this very processor, and each
call spills the whole tile of sums. These macros compile to an instruction or two.
"""

import re

from graph_examples.backends.cl.kernels.source import C_TYPES

_CHOICE = "({{ __auto_type p = (a); __auto_type q = (b); p {} q ? p : q; }})"


def stand_ins(text: str) -> str:
    """For the built-ins that `text` calls. Loads and stores are of global memory, at offset 0."""

    def called(pattern: str) -> list[str]:
        return sorted(set(re.findall(rf"\b{pattern}\(", text)))

    lines = [*_macro("min(a, b)", _CHOICE.format("<")), *_macro("max(a, b)", _CHOICE.format(">"))]
    for kind in called(r"convert_([a-z]+\d{0,2})"):
        cast = f"__builtin_convertvector(v, {kind})" if kind[-1].isdigit() else f"(({kind})(v))"
        lines += _macro(f"convert_{kind}(v)", cast)
    if "load_halves" not in text:  # Those go through vloadN, and the stand-ins know no halves.
        lines += [line for n in called(r"v(?:load|store)(\d+)") for line in _access(n)]
    if widths := called(r"v(?:load|store)_half(\d*)"):
        halves = [line for width in widths for line in _half_access(width)]
        lines += ["#if defined(__F16C__) || defined(__aarch64__)", *halves, "#endif"]
    # PoCL makes three copies of each kernel. Out of line, the body is compiled only once.
    # Elsewhere it is inlined and inherits the kernel's `restrict`; its own would trip Oclgrind.
    lines += [
        "#define WORK_ITEM static __attribute__((noinline))",
        "#define ITEM_RESTRICT restrict",
    ]
    lines += ["#else", "#define WORK_ITEM static inline", "#define ITEM_RESTRICT", "#endif"]
    return "\n".join(["#ifdef POCL_DEVICE_ADDRESS_BITS", *lines])


def _macro(head: str, body: str) -> list[str]:
    return [f"#undef {head.partition('(')[0]}", f"#define {head} {body}"]


def _unaligned(kind: str, width: str) -> str:
    vector = f"ext_vector_type({width}), " if width else ""
    return f"typedef {kind} loose_{kind}{width} __attribute__(({vector}aligned(1)));"


def _access(width: str) -> list[str]:
    lines, inline = [], "static inline __attribute__((overloadable))"
    for kind in (kind for kind in C_TYPES.values() if kind != "half"):
        vector = f"{kind}{width}"
        lines += [
            _unaligned(kind, width),
            f"{inline} {vector} load{width}(__global const {kind}* p) "
            f"{{ return *(__global const loose_{vector}*)p; }}",
            f"{inline} void store{width}({vector} v, __global {kind}* p) "
            f"{{ *(__global loose_{vector}*)p = v; }}",
        ]
    return [
        *lines,
        *_macro(f"vload{width}(zero, p)", f"load{width}(p)"),
        *_macro(f"vstore{width}(v, zero, p)", f"store{width}(v, p)"),
    ]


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
        _unaligned("half", width),
        *_macro(f"vload_half{width}(zero, p)", widened),
        *_macro(f"vstore_half{width}(v, zero, p)", narrowed),
    ]
