// The moments of several narrow rows at once, one in each lane. Taken row by row, the sums across
// lanes, the square root and the division cost more than all the elements of such a row.
#pragma once

#include "cpu/normaliser.h"

namespace normcheck::cpu {

constexpr int64_t kMostNarrowWidth = 16 * kLanes<float>;

// As Sum, but for each lane. A term meets at most 10 roundings.
template <int kSums, class Add>
HWY_INLINE Runs<float, kSums> SumInLanes(int64_t width, Add add) {
  Runs<float, kSums> a, b;
  ForEachVector<float>(0, width, [&](int64_t i, auto extent) NORMCHECK_INLINE_LAMBDA {
    add(i, extent, std::is_same_v<decltype(extent), FirstOfPair> ? a : b);
  });
  for (int s = 0; s < kSums; ++s) a[s] = hn::Add(a[s], b[s]);
  return a;
}

// Lane k of the result is the sum of the lanes of v[k], by the same tree for every k. So a row's
// bits do not depend on its place in the group.
template <int kCount = kLanes<float>>
HWY_INLINE Vector<float> SumEach(const Vector<float>* v) {
  if constexpr (kCount == 1) {
    return *v;
  } else {
    const Tag<float> d;
    const auto lower = SumEach<kCount / 2>(v), upper = SumEach<kCount / 2>(v + kCount / 2);
    return hn::Add(hn::ConcatEven(d, upper, lower), hn::ConcatOdd(d, upper, lower));
  }
}

// One pass with no shift and no scale, which settles most rows. FindMoments takes the others.
template <bool kCentre, int kSums>
class NarrowRows {
  static constexpr int64_t lanes = kLanes<float>;

 public:
  // They fill whole trees. More rows would pause the traffic to memory for longer, and push those
  // that wait to be written out of L1.
  static constexpr int64_t kRows = std::max<int64_t>(8, lanes / kSums);

  // sums_of(k) gives the SumInLanes of row k: first that of x^2, and then if kCentre that of x.
  // `share` is 1 / width.
  template <class SumsOf>
  HWY_INLINE NarrowRows(int64_t rows, double share, double epsilon, SumsOf sums_of) {
    Vector<float> per_lane[kSums * kRows];
    for (int64_t k = 0; k < kRows; ++k) {
      auto row = k < rows ? sums_of(k) : Runs<float, kSums>();
      for (int s = 0; s < kSums; ++s) per_lane[s * kRows + k] = row[s];
    }
    for (int64_t k = 0; k < kSums * kRows; k += lanes) {
      hn::StoreU(SumEach(per_lane + k), Tag<float>(), sums_ + k);
    }
#pragma GCC unroll 1  // Unrolled, it would not be vectorised.
    for (int64_t k = 0; k < kRows; ++k) {  // Without branches, so that it is vectorised.
      const double square = SumOf(0, k) * share;
      mean[k] = kCentre ? SumOf(kCentre, k) * share : 0;
      const double variance = square - mean[k] * mean[k];
      slope[k] = 1 / std::sqrt(variance + epsilon);
      in_range_[k] = IsInRange(square + epsilon);
      settled_[k] = in_range_[k] & !Cancels(mean[k], variance);
      slope_[k] = static_cast<float>(slope[k]);
      intercept_[k] = static_cast<float>(-mean[k] * slope[k]);
    }
  }

  HWY_INLINE float SumOf(int s, int64_t k) const { return sums_[s * kRows + k]; }
  HWY_INLINE bool IsSettled(int64_t k) const { return settled_[k]; }
  // Of a settled row.
  HWY_INLINE Normaliser<float> NormaliserOf(int64_t k) const {
    return {{}, slope_[k], intercept_[k]};
  }
  // Where the next pass over an unsettled row should start.
  HWY_INLINE float ShiftFor(int64_t k) const {
    return in_range_[k] ? static_cast<float>(mean[k]) : 0;
  }

  double mean[kRows], slope[kRows];

 private:
  float sums_[kSums * kRows], slope_[kRows], intercept_[kRows];
  int64_t in_range_[kRows], settled_[kRows];
};

}  // namespace normcheck::cpu
