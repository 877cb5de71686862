// The moments of several narrow rows at once, one in each lane. Taken row by row, the sums across
// lanes, the square root and the division cost more than all the elements of such a row.
#pragma once

#include "cpu/normaliser.h"

namespace normcheck::cpu {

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
  // add(k, index, extent, runs) adds one vector's terms of row k. runs[0] takes x^2, and if
  // kCentre runs[1] takes x. A term meets at most 9 roundings in its lane, and then the tree.
  template <class Add>
  HWY_INLINE NarrowRows(int64_t rows, int64_t width, double epsilon, Add add) {
    Vector<float> per_lane[kSums][lanes];
    for (int64_t k = 0; k < rows; ++k) {
      Runs<float, kSums> a, b;
      ForEachVector<float>(0, width, [&](int64_t i, auto extent) NORMCHECK_INLINE_LAMBDA {
        add(k, i, extent, std::is_same_v<decltype(extent), FirstOfPair> ? a : b);
      });
      for (int s = 0; s < kSums; ++s) per_lane[s][k] = hn::Add(a[s], b[s]);
    }
    for (int s = 0; s < kSums; ++s) {
      for (int64_t k = rows; k < lanes; ++k) per_lane[s][k] = Splat(0.0f);
      hn::StoreU(SumEach(per_lane[s]), Tag<float>(), sums[s]);
    }
    const double share = 1.0 / width;
    for (int64_t k = 0; k < lanes; ++k) {  // Without branches, so that it is vectorised.
      const double square = sums[0][k] * share;
      mean[k] = kCentre ? sums[kCentre][k] * share : 0;
      const double variance = square - mean[k] * mean[k];
      slope[k] = 1 / std::sqrt(variance + epsilon);
      in_range_[k] = IsInRange(square + epsilon);
      settled_[k] = in_range_[k] & !Cancels(mean[k], variance);
      slope_[k] = static_cast<float>(slope[k]);
      intercept_[k] = static_cast<float>(-mean[k] * slope[k]);
    }
  }

  HWY_INLINE bool IsSettled(int64_t k) const { return settled_[k]; }
  // Of a settled row.
  HWY_INLINE Normaliser<float> NormaliserOf(int64_t k) const {
    return {{}, slope_[k], intercept_[k]};
  }
  // Where the next pass over an unsettled row should start.
  HWY_INLINE float ShiftFor(int64_t k) const {
    return in_range_[k] ? static_cast<float>(mean[k]) : 0;
  }

  float sums[kSums][lanes];
  double mean[lanes], slope[lanes];

 private:
  float slope_[lanes], intercept_[lanes];
  int64_t in_range_[lanes], settled_[lanes];
};

}  // namespace normcheck::cpu
