// Totals whose error does not grow with the number of terms, and the powers of two that keep them
// in range.
#pragma once

#include <cmath>

#include "cuda/vectors.h"

namespace normcheck::cuda {

// The unevaluated sum of two doubles. a + b and b + a have the same bits.
struct DoubleDouble {
  double high = 0, low = 0;

  // Knuth's two-sum recovers what the addition rounds away.
  static NORMCHECK_DEVICE DoubleDouble Sum(double a, double b) {
    const double sum = a + b, taken = sum - a;
    return {sum, (a - (sum - taken)) + (b - taken)};
  }

  NORMCHECK_DEVICE DoubleDouble operator+(const DoubleDouble& other) const {
    const DoubleDouble sum = Sum(high, other.high);
    return {sum.high, sum.low + (low + other.low)};
  }

  NORMCHECK_DEVICE DoubleDouble operator-() const { return {-high, -low}; }

  // Accurate if each low part is small beside its high part, as Normalised() makes it.
  NORMCHECK_DEVICE DoubleDouble operator*(const DoubleDouble& other) const {
    const double product = high * other.high;
    return {product, fma(high, other.low, fma(low, other.high, fma(high, other.high, -product)))};
  }

  NORMCHECK_DEVICE DoubleDouble Normalised() const { return Sum(high, low); }
  NORMCHECK_DEVICE explicit operator double() const { return high + low; }
};

// The exponent of `size`, which is not negative, brought within -limit to limit.
NORMCHECK_DEVICE int ClampedExponent(double size, int limit) {
  const int exponent = static_cast<int>(BitCast<uint64_t>(size) >> 52 & 0x7ff) - 1023;
  return exponent < -limit ? -limit : exponent > limit ? limit : exponent;
}

// Zero if the power is too small to be normal.
NORMCHECK_DEVICE double PowerOfTwo(int exponent) {
  return exponent < -1022 ? 0 : BitCast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

// A total of terms of type R, with at least twice their digits.
template <class R>
using Total = std::conditional_t<std::is_same_v<R, float>, double, DoubleDouble>;

template <class R, int kCount>
NORMCHECK_DEVICE void AddTerms(const Array<R, kCount>& terms, Array<Total<R>, kCount>& totals) {
#pragma unroll
  for (int k = 0; k < kCount; ++k) totals[k] = totals[k] + Total<R>{terms[k]};
}

template <class R, class T, int kCount>
NORMCHECK_DEVICE Array<R, kCount> Rounded(const Array<T, kCount>& totals) {
  Array<R, kCount> values;
#pragma unroll
  for (int k = 0; k < kCount; ++k) values[k] = static_cast<R>(static_cast<double>(totals[k]));
  return values;
}

// Kahan sums down one vector of columns. Only the upper half of each correction's bits is kept,
// which lets dgamma and dbeta of 16384 columns fit the shared memory of an H100.
template <class T>
class ColumnSums {
  using R = Real<T>;
  using Bits = std::conditional_t<sizeof(R) == 4, uint32_t, uint64_t>;
  static constexpr int kHalf = 4 * sizeof(R);
  static constexpr Bits kUpperHalf = ~Bits{0} << kHalf;

 public:
  // Cutting a float32 correction loses up to 2^-7 roundings a row, so these lose two in all.
  static constexpr int kMostRows = 256;

  // Adds a[k] * b[k] to column k.
  NORMCHECK_DEVICE void Add(const Values<T>& a, const Values<T>& b) {
    Values<T> lost = Corrections();
#pragma unroll
    for (int k = 0; k < kLanes<T>; ++k) {
      const R term = fma(a[k], b[k], lost[k]), sum = sums_[k] + term;
      lost[k] = term - (sum - sums_[k]);
      sums_[k] = sum;
    }
#pragma unroll
    for (int k = 0; k < kLanes<T> / 2; ++k) {
      const Bits even = BitCast<Bits>(lost[2 * k]), odd = BitCast<Bits>(lost[2 * k + 1]);
      if constexpr (sizeof(R) == 4) {
        pairs_[k] = __byte_perm(even, odd, 0x7632);  // The same in one instruction.
      } else {
        pairs_[k] = even >> kHalf | (odd & kUpperHalf);
      }
    }
  }

  NORMCHECK_DEVICE void AddTo(Array<Total<R>, kLanes<T>>& totals) const {
    AddTerms(sums_, totals);
    AddTerms(Corrections(), totals);
  }

 private:
  NORMCHECK_DEVICE Values<T> Corrections() const {
    Values<T> lost;
#pragma unroll
    for (int k = 0; k < kLanes<T> / 2; ++k) {
      lost[2 * k] = BitCast<R>(pairs_[k] << kHalf);
      lost[2 * k + 1] = BitCast<R>(pairs_[k] & kUpperHalf);
    }
    return lost;
  }

  Values<T> sums_{};
  Array<Bits, kLanes<T> / 2> pairs_{};
};

}  // namespace normcheck::cuda
