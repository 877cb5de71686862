// Vectors of 16 bytes: how they are read, widened for arithmetic, narrowed and written.
#pragma once

#include "common.h"
#include "cuda/memory.h"

namespace normcheck::cuda {

// The type that T is computed in.
template <class T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int kCount>
struct Array {
  T at[kCount];
  NORMCHECK_DEVICE T& operator[](int k) { return at[k]; }
  NORMCHECK_DEVICE const T& operator[](int k) const { return at[k]; }
};

template <class T>
using Vector = Array<T, kLanes<T>>;
template <class T>
using Values = Array<Real<T>, kLanes<T>>;

template <class T>
NORMCHECK_DEVICE Values<T> Filled(Real<T> value) {
  Values<T> values;
#pragma unroll
  for (int k = 0; k < kLanes<T>; ++k) values[k] = value;
  return values;
}

// 16-bit elements travel in pairs. One by one they would take twice the accesses, and the compiler
// would split even an aligned vector into a register for each.
template <int kCount>
using Pairs = Array<uint32_t, kCount / 2>;

template <int kCount>
NORMCHECK_DEVICE Pairs<kCount> ReadPairs(Memory<const uint16_t> from, int count) {
  Pairs<kCount> pairs{};
  if (count < kCount) {
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      if (k < count) pairs[k / 2] |= uint32_t{(from + k).Load()} << 16 * (k % 2);
    }
  } else if (from.IsAlignedTo(4)) {
#pragma unroll
    for (int k = 0; k < kCount / 2; ++k) pairs[k] = (from.As<uint32_t>() + k).Load();
  } else {
    uint32_t before = uint32_t{from.Load()} << 16;
#pragma unroll
    for (int k = 0; k < kCount / 2; ++k) {
      const auto at = from + (2 * k + 1);
      const uint32_t word = 2 * k + 2 < kCount ? at.template As<uint32_t>().Load() : at.Load();
      pairs[k] = before >> 16 | word << 16;
      before = word;
    }
  }
  return pairs;
}

template <int kCount>
NORMCHECK_DEVICE void WritePairs(const Pairs<kCount>& pairs, Memory<uint16_t> to, int count) {
  if (count < kCount) {
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      if (k < count) (to + k).Store(static_cast<uint16_t>(pairs[k / 2] >> 16 * (k % 2)));
    }
  } else if (to.IsAlignedTo(4)) {
#pragma unroll
    for (int k = 0; k < kCount / 2; ++k) (to.As<uint32_t>() + k).Store(pairs[k]);
  } else {
    to.Store(static_cast<uint16_t>(pairs[0]));
#pragma unroll
    for (int k = 1; k < kCount / 2; ++k) {
      (to + (2 * k - 1)).template As<uint32_t>().Store(pairs[k - 1] >> 16 | pairs[k] << 16);
    }
    (to + (kCount - 1)).Store(static_cast<uint16_t>(pairs[kCount / 2 - 1] >> 16));
  }
}

// Without kWhole, only `count` elements exist and they may be misaligned. The rest read as zero.
template <bool kWhole, int kCount, class T>
NORMCHECK_DEVICE Array<T, kCount> Read(Memory<const T> from, int count) {
  const bool whole = kWhole || (count == kCount && from.HoldsVectors());
  if constexpr (sizeof(T) == 2) {
    const auto bits = from.template As<uint16_t>();
    return BitCast<Array<T, kCount>>(whole ? bits.template As<Pairs<kCount>>().Load()
                                           : ReadPairs<kCount>(bits, count));
  } else {
    if (whole) return from.template As<Array<T, kCount>>().Load();
    Array<T, kCount> elements{};
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      if (k < count) elements[k] = (from + k).Load();
    }
    return elements;
  }
}

template <bool kWhole, int kCount, class T>
NORMCHECK_DEVICE void Write(const Array<T, kCount>& elements, Memory<T> to, int count) {
  if (kWhole || (count == kCount && to.HoldsVectors())) {
    to.template As<Array<T, kCount>>().StoreVectors(elements);
  } else if constexpr (sizeof(T) == 2) {
    WritePairs<kCount>(BitCast<Pairs<kCount>>(elements), to.template As<uint16_t>(), count);
  } else {
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      if (k < count) (to + k).Store(elements[k]);
    }
  }
}

template <class T, int kCount>
NORMCHECK_DEVICE Array<Real<T>, kCount> Widen(const Array<T, kCount>& elements) {
  if constexpr (sizeof(T) > 2) {
    return elements;
  } else {
    const auto pairs = BitCast<Pairs<kCount>>(elements);
    Array<float, kCount> values;
#pragma unroll
    for (int k = 0; k < kCount / 2; ++k) {
      float2 pair;
      if constexpr (std::is_same_v<T, __half>) {
        pair = __half22float2(BitCast<__half2>(pairs[k]));
      } else {
        pair = {BitCast<float>(pairs[k] << 16), BitCast<float>(pairs[k] & 0xffff0000u)};
      }
      values[2 * k] = pair.x;
      values[2 * k + 1] = pair.y;
    }
    return values;
  }
}

template <class T, int kCount>
NORMCHECK_DEVICE Array<T, kCount> Narrow(const Array<Real<T>, kCount>& values) {
  if constexpr (sizeof(T) > 2) {
    return values;
  } else {
    Pairs<kCount> pairs;
#pragma unroll
    for (int k = 0; k < kCount / 2; ++k) {
      if constexpr (std::is_same_v<T, __half>) {
        pairs[k] = BitCast<uint32_t>(__floats2half2_rn(values[2 * k], values[2 * k + 1]));
      } else {
        pairs[k] = BitCast<uint32_t>(__floats2bfloat162_rn(values[2 * k], values[2 * k + 1]));
      }
    }
    return BitCast<Array<T, kCount>>(pairs);
  }
}

// gamma or beta, for an x of type T. All threads take the same branches here, which costs little
// and spares a kernel for each dtype of parameter.
template <class T>
class Parameter {
 public:
  Parameter(const void* start, const Norm& norm)
      : memory_(start), widened_(norm.param_dtype != norm.dtype) {}

  template <bool kWhole>
  NORMCHECK_DEVICE Values<T> At(int64_t column, int count, Real<T> if_absent) const {
    if (!memory_) return Filled<T>(if_absent);
    if (sizeof(T) == 2 && widened_) {
      return Read<kWhole, kLanes<T>>(memory_.template As<Real<T>>() + column, count);
    }
    return Widen(Read<kWhole, kLanes<T>>(memory_ + column, count));
  }

 private:
  Memory<const T> memory_;
  bool widened_;
};

}  // namespace normcheck::cuda
