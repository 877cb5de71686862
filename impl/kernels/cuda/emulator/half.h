// CUDA's 16-bit floats and their conversions, which round to nearest and ties to even.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

struct float2 { float x, y; };
struct __half { uint16_t bits; };
struct __half2 { __half x, y; };
struct __nv_bfloat16 { uint16_t bits; };
struct __nv_bfloat162 { __nv_bfloat16 x, y; };

namespace normcheck::emulator {

inline uint32_t BitsOf(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

inline uint32_t ShiftedAndRounded(uint32_t bits, int places) {
  return (bits + (1u << (places - 1)) - 1 + (bits >> places & 1)) >> places;
}

inline __nv_bfloat16 ToBfloat16(float value) {
  return {static_cast<uint16_t>(std::isnan(value) ? 0x7fff : ShiftedAndRounded(BitsOf(value), 16))};
}

constexpr uint32_t kHalfRebias = (127 - 15) << 23;

inline __half ToHalf(float value) {
  if (std::isnan(value)) return {0x7fff};
  const float size = std::fabs(value);
  const uint32_t bits = size >= 65520    ? 0x7c00
                        : size < 0x1p-14 ? static_cast<uint32_t>(std::rint(size * 0x1p24f))
                                         : ShiftedAndRounded(BitsOf(size) - kHalfRebias, 13);
  return {static_cast<uint16_t>(bits | std::signbit(value) << 15)};
}

inline float FromHalf(__half half) {
  const uint32_t bits = half.bits & 0x7fff, widened = (bits << 13) + kHalfRebias;
  float size;
  std::memcpy(&size, &widened, sizeof size);
  if (bits < 0x400) size = bits * 0x1p-24f;
  if (bits >= 0x7c00) size = bits == 0x7c00 ? INFINITY : NAN;
  return std::copysign(size, static_cast<float>(static_cast<int16_t>(half.bits)));
}

}  // namespace normcheck::emulator

inline float2 __half22float2(__half2 pair) {
  return {normcheck::emulator::FromHalf(pair.x), normcheck::emulator::FromHalf(pair.y)};
}
inline __half2 __floats2half2_rn(float x, float y) {
  return {normcheck::emulator::ToHalf(x), normcheck::emulator::ToHalf(y)};
}
inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) {
  return {normcheck::emulator::ToBfloat16(x), normcheck::emulator::ToBfloat16(y)};
}
