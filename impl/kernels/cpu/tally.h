// What is known of the elements reduced so far. Tallies merge, and give every reduction.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/simd.h"

namespace normcheck::cpu {

template <class R>
struct Tally {
  using W = Wide<R>;
  static constexpr R kInfinity = std::numeric_limits<R>::infinity();

  int64_t count = 0;
  int64_t nans = 0, plus_infinities = 0, minus_infinities = 0;
  // The fields below hold nothing of use once a count above settles their reduction.
  R min = kInfinity, max = -kInfinity;
  W sum = 0, l1 = 0;
  // The mean is anchor + offset, in two parts so that the gap between two means is accurate.
  W anchor = 0, offset = 0;
  W deviations = 0;  // The sum of squares about the mean.
  // The product is fraction * 2^exponent, or a zero of that sign.
  W fraction = 1;
  int64_t exponent = 0;
  bool has_zero = false;

  void Merge(const Tally& other) {
    if (count == 0) {
      *this = other;
      return;
    }
    const W gap = (other.anchor - anchor) + (other.offset - offset);
    const W weight = W(other.count) / (count + other.count);
    deviations += other.deviations + gap * gap * weight * count;
    offset += gap * weight;
    count += other.count;
    nans += other.nans;
    plus_infinities += other.plus_infinities;
    minus_infinities += other.minus_infinities;
    min = std::min(min, other.min);
    max = std::max(max, other.max);
    sum += other.sum;
    l1 += other.l1;
    exponent += other.exponent;
    has_zero |= other.has_zero;
    MultiplyBy(other.fraction);
  }

  void MultiplyBy(W factor) {
    int shift = 0;
    fraction = std::frexp(fraction * factor, &shift);
    exponent += shift;
  }

  Summary Summarise() const {
    const W nan = std::numeric_limits<W>::quiet_NaN(), infinity = kInfinity;
    const int64_t infinities = plus_infinities + minus_infinities;
    const W total = !infinities ? sum : !minus_infinities ? infinity
                                      : !plus_infinities  ? -infinity
                                                          : nan;
    const W variance = infinities || count == 0 ? nan : deviations / count;
    const W mean = anchor + offset;
    const W size = infinities ? (has_zero ? nan : infinity)
                   : has_zero ? 0
                              : std::ldexp(fraction, std::clamp<int64_t>(exponent, -4096, 4096));
    Summary summary{{}, nans, infinities};
    double* values = summary.values;
    values[kMin] = min;
    values[kMax] = max;
    values[kMean] = count == 0 ? nan : total / count;
    values[kStd] = std::sqrt(variance);
    values[kVariance] = variance;
    values[kSum] = total;
    values[kProd] = std::copysign(size, fraction);
    values[kL1] = infinities ? infinity : l1;
    values[kL2] = infinities ? infinity : std::sqrt(deviations + mean * mean * count);
    if (nans) std::fill_n(values, kReductionCount, nan);
    return summary;
  }
};

}  // namespace normcheck::cpu
