"""Definitions that kernels share. A program gets only those that its kernels use.

The text is the same for Arm's driver and for Mesa's: the preprocessor tells them apart.
"""

import re
from collections.abc import Sequence

from graph_examples.backends.cl.kernels.pocl import stand_ins
from graph_examples.backends.cl.kernels.source import Kernel
from graph_examples.backends.cl.tiles import Features

# By the name whose use calls for them. `@` stands for the vector width.
DEFINITIONS = {
    "rescale_[a-z]+": """
#ifndef high_product@
#define high_product@ mul_hi
#endif""",
    # Past 16 bits, every sum but zero is beyond the codes anyway.
    "raise": """
static inline int@ raise@(int@ sums, int@ wanted) {
  const int@ bits = min(max(wanted, (int@)0), (int@)16), limit = (int@)INT_MAX >> bits;
  return min(max(sums, -limit - 1), limit) << bits;
}""",
    "rescale_double": """
static inline int@ rescale_double@(int@ sums, int@ multiplier, int@ exponent) {
  const uint@ low = as_uint@(sums) * as_uint@(multiplier);
  const int@ high = high_product@(sums, multiplier) * 2 + as_int@(((low >> 30) + 1) >> 1);
  const int@ mask = as_int@(((uint@)1 << as_uint@(-exponent)) - 1);
  const int@ threshold = (mask >> 1) - (high >> 31);
#ifdef POCL_DEVICE_ADDRESS_BITS
  return (high >> -exponent) - ((threshold - (high & mask)) >> 31);
#else
  // The same as a carry. LLVM makes a test of the sign a comparison, which Oclgrind widens to 255.
  const uint@ sum = as_uint@(high & mask) + as_uint@((mask - threshold) & mask);
  return (high >> -exponent) + as_int@(sum >> as_uint@(-exponent));
#endif
}""",
    "rescale_single": """
static inline int@ rescale_single@(int@ sums, int@ multiplier, int@ exponent) {
  return ((high_product@(sums, multiplier) >> (-2 - exponent)) + 1) >> 1;
}""",
    "wide_rescale_(?:single|double)": """
static inline long wide_product(long sums, long multiplier, long nudge) {
  return (sums >> 31) * multiplier + (((sums & INT_MAX) * multiplier + nudge) >> 31);
}
static inline long saturated(long sums) { return min(max(sums, (long)INT_MIN), (long)INT_MAX); }
static inline int wide_rescale_double(long sums, int multiplier, int exponent) {
  const long raised = exponent < 0 ? sums : saturated(saturated(sums) << exponent);
  const long high = wide_product(raised, multiplier, 1L << 30), bits = max(-exponent, 0);
  const long magnitude = ((high < 0 ? -high : high) + (1L << bits >> 1)) >> bits;
  return saturated(high < 0 ? -magnitude : magnitude);
}
static inline int wide_rescale_single(long sums, int multiplier, int exponent) {
  if (exponent >= 0)
    return saturated((saturated(sums) * multiplier + (1L << (30 - exponent))) >> (31 - exponent));
  return saturated((wide_product(sums, multiplier, 0) + (1L << -exponent >> 1)) >> -exponent);
}""",
    # 2ˣ for x ≤ 0, within 3e-7, and 0 below 2⁻¹²⁶. A sum near 1.5 · 2²³ is a whole number, so its
    # last bits become an exponent. The built-in is a call on PoCL, and has branches in Mesa.
    "(?:decay|normal_cdf)": """
static inline float@ decay@(float@ x) {
  x = x < -127.0f ? (float@)-127.0f : x;
  const uint@ bits = as_uint@(x + 12583039.0f);
  const float@ r = x - convert_float@(as_int@(bits - 0x4b40007fu));
  const float@ high = 0.05550411f + r * (9.618129e-3f + r * (1.333356e-3f + r * 1.540353e-4f));
  return (1.0f + r * (0.693147181f + r * (0.240226507f + r * high))) * as_float@(bits << 23);
}""",
    # Abramowitz and Stegun, 26.2.17: within 1e-7.
    "normal_cdf": """
static inline float@ normal_cdf@(float@ x) {
  const float@ t = 1.0f / (1.0f + 0.2316419f * (x < 0.0f ? -x : x));
  const float@ high = 0.710706871f + t * (-0.726576014f + t * 0.530702715f);
  const float@ series = t * (0.127414796f + t * (-0.142248368f + t * high));
  const float@ tail = series * decay@(x * x * -0.72134752f);
  return x < 0.0f ? tail : 1.0f - tail;
}""",
    # The nearest half, ties to even, on a device that may have no such type.
    "round_to_half": """
static inline float@ round_to_half@(float@ x) {
#ifdef NATIVE_HALVES
  return convert_float@(convert_half@(x));
#else
  const uint@ bits = as_uint@(x);
  const float@ normal = as_float@((bits + 0xfffu + (bits >> 13 & 1u)) & 0xffffe000u);
  const float@ small = rint(x * 0x1p24f) * 0x1p-24f;
  return fabs(x) >= 65520.0f ? x * INFINITY : fabs(x) >= 0x1p-14f ? normal : small;
#endif
}""",
    "doubled_high": """
static inline int doubled_high(int a, int b) {
  return mul_hi(a, b) * 2 + (int)((((uint)a * (uint)b >> 30) + 1) >> 1);
}""",
    "add_dot_u?char": """
#if defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
#define add_dot_char(sum, a, b) (sum + dot_4x8packed_ss_int(a, b))
#define add_dot_uchar(sum, a, b) (sum + (int)dot_4x8packed_uu_uint(a, b))
#elif defined(cl_arm_integer_dot_product_accumulate_int8)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_accumulate_int8 : enable
#define add_dot_char(sum, a, b) arm_dot_acc(as_char4(a), as_char4(b), sum)
#define add_dot_uchar(sum, a, b) ((int)arm_dot_acc(as_uchar4(a), as_uchar4(b), (uint)sum))
#elif defined(cl_arm_integer_dot_product_int8)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#define add_dot_char(sum, a, b) (sum + arm_dot(as_char4(a), as_char4(b)))
#define add_dot_uchar(sum, a, b) (sum + (int)arm_dot(as_uchar4(a), as_uchar4(b)))
#else
#define dot_codes(a, b) (a.s0 * b.s0 + a.s1 * b.s1 + a.s2 * b.s2 + a.s3 * b.s3)
#define add_dot_char(sum, a, b) (sum + dot_codes(as_char4(a), as_char4(b)))
#define add_dot_uchar(sum, a, b) (sum + dot_codes(as_uchar4(a), as_uchar4(b)))
#endif""",
    "load_halves": """
#ifdef NATIVE_HALVES
typedef half2 halves2; typedef half4 halves4; typedef half8 halves8; typedef half16 halves16;
#define load_halves(n, type, address) (*(__global const type*)(address))
#else
typedef float2 halves2; typedef float4 halves4; typedef float8 halves8; typedef float16 halves16;
#define load_halves(n, type, address) vload_half##n(0, address)
#endif
#define multiply_add_halves(n, a, b, sum) ((a) * (b) + (sum))""",
    "read_halves": """
#ifdef NATIVE_HALVES
#define read_halves read_imageh
#else
#define read_halves read_imagef
#endif""",
    # Rounding keeps order, so halves may be clamped, two at a time, in place of floats.
    "clamp_halves": """
#ifdef NATIVE_HALVES
static inline half@ clamp_halves@(float@ v, float low, float high) {
  half@ h = convert_half@(v);
  h = h < (half)low ? (half@)(half)low : h;
  return high == INFINITY ? h : h > (half)high ? (half@)(half)high : h;
}
#else
static inline float@ clamp_halves@(float@ v, float low, float high) {
  v = v < low ? (float@)low : v;
  return v > high ? (float@)high : v;
}
#endif""",
    "(?:load_as_floats|store_as_halves)": """
#ifdef NATIVE_HALVES
#define load_as_floats(n, type, address) convert_float##n(*(__global const type*)(address))
#define store_as_halves(n, type, v, address) (*(__global type*)(address) = convert_half##n(v))
#else
#define load_as_floats(n, type, address) vload_half##n(0, address)
#define store_as_halves(n, type, v, address) vstore_half##n(v, 0, address)
#endif""",
}
_NATIVE_HALVES = """#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define NATIVE_HALVES
#endif"""


def program_source(kernels: Sequence[Kernel], features: Features) -> str:
    """All that a driver needs to build these kernels."""
    whole = {kernel.name: kernel.source for kernel in kernels}
    parts = {part.name: part.item_source for kernel in kernels for part in kernel.parts}
    text = "\n".join((parts | whole).values())
    used = [
        definition.replace("@", width)
        for name, definition in DEFINITIONS.items()
        for width in sorted(set(re.findall(rf"\b{name}(\d*)\(", text)))
    ]
    halves = [_NATIVE_HALVES] if features.half and "half" in text else []
    text = "\n".join([*halves, *_aligned_types(text), *used, "", text])
    return f"{stand_ins(text)}\n{text}"


def _aligned_types(text: str) -> list[str]:
    """Vectors that promise less alignment than their size, such as `float4_align8`."""
    lines = []
    for kind, alignment in sorted(set(re.findall(r"\b([a-z]+\d*)_align(\d+)\b", text))):
        typedef = f"typedef {kind} {kind}_align{alignment} __attribute__((aligned({alignment})));"
        lines += ["#ifdef NATIVE_HALVES", typedef, "#endif"] if "half" in kind else [typedef]
    return lines
