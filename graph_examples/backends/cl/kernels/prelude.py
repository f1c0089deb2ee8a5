"""Definitions that kernels share. A program gets only those that its kernels use."""

import re
from collections.abc import Sequence

from graph_examples.backends.cl.kernels.pocl import stand_ins
from graph_examples.backends.cl.kernels.products import Features
from graph_examples.backends.cl.kernels.source import Kernel

# By the name whose use calls for them. `@` stands for the vector width.
DEFINITIONS = {
    "rescale_double": """
static inline int@ rescale_double@(int@ sums, int@ multiplier, int@ exponent) {
  const long@ raised = convert_long@(sums) << convert_long@(max(exponent, (int@)0));
  const long@ saturated = min(max(raised, (long@)INT_MIN), (long@)INT_MAX);
  const int@ high = convert_int@((saturated * convert_long@(multiplier) + 0x40000000L) >> 31);
  const int@ sign = high >> 31;
  const uint@ bits = as_uint@(max(-exponent, (int@)0));
  const uint@ magnitude = (as_uint@((high ^ sign) - sign) + ((uint@)1 << bits >> 1)) >> bits;
  return (as_int@(magnitude) ^ sign) - sign;
}""",
    "rescale_single": """
static inline int@ rescale_single@(int@ sums, int@ multiplier, int@ exponent) {
  const long@ bits = convert_long@(31 - exponent);
  const long@ product = convert_long@(sums) * convert_long@(multiplier);
  const long@ rounded = (product + ((long@)1 << (bits - 1))) >> bits;
  return convert_int@(min(max(rounded, (long@)INT_MIN), (long@)INT_MAX));
}""",
    "doubled_high": """
static inline long doubled_high(long a, long b) { return (a * b + 0x40000000L) >> 31; }""",
    "dot_u?char": """
#if defined(HAS_ARM_DOT)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#define dot_char(a, b) arm_dot(a, b)
#define dot_uchar(a, b) ((int)arm_dot(a, b))
#elif defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
#define dot_char(a, b) dot_4x8packed_ss_int(as_uint(a), as_uint(b))
#define dot_uchar(a, b) ((int)dot_4x8packed_uu_uint(as_uint(a), as_uint(b)))
#else
#define dot_char(a, b) \\
  ((a).s0 * (b).s0 + (a).s1 * (b).s1 + (a).s2 * (b).s2 + (a).s3 * (b).s3)
#define dot_uchar dot_char
#endif""",
    "load_halves": """
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define load_halves(n, address) vload##n(0, address)
#define multiply_add_halves(n, a, b, sum) ((a) * (b) + (sum))""",
}


def program_source(kernels: Sequence[Kernel], features: Features) -> str:
    text = "\n".join(kernel.source for kernel in kernels)
    used = [
        definition.replace("@", width)
        for name, definition in DEFINITIONS.items()
        for width in sorted(set(re.findall(rf"\b{name}(\d*)\(", text)))
    ]
    text = "\n".join([*["#define HAS_ARM_DOT"] * features.arm_dot, *used, "", text])
    return f"{stand_ins(text)}\n{text}"
