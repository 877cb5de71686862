// Sums whose error does not grow with their length: short runs in the working precision, merged
// into totals that have more digits.
#pragma once

#include <array>

#include "cpu/simd.h"

namespace normcheck::cpu {

// A total for each lane of a Vector<R>.
template <class R>
class LaneTotals;

template <>
class LaneTotals<float> {
 public:
  HWY_INLINE void Add(Vector<float> v) {
    lower_ = hn::Add(lower_, hn::PromoteLowerTo(Tag<double>(), v));
    upper_ = hn::Add(upper_, hn::PromoteUpperTo(Tag<double>(), v));
  }
  HWY_INLINE void Merge(const LaneTotals& other) {
    lower_ = hn::Add(lower_, other.lower_);
    upper_ = hn::Add(upper_, other.upper_);
  }
  HWY_INLINE Vector<float> PerLane() const {
    const hn::Half<Tag<float>> half;
    return hn::Combine(Tag<float>(), hn::DemoteTo(half, upper_), hn::DemoteTo(half, lower_));
  }
  HWY_INLINE double AcrossLanes() const {
    return hn::ReduceSum(Tag<double>(), hn::Add(lower_, upper_));
  }

 private:
  Vector<double> lower_ = Splat(0.0);
  Vector<double> upper_ = Splat(0.0);
};

template <>
class LaneTotals<double> {
 public:
  // Knuth's two-sum recovers what each addition rounds away.
  HWY_INLINE void Add(Vector<double> v) {
    const auto sum = hn::Add(sum_, v);
    const auto taken = hn::Sub(sum, sum_);
    lost_ = hn::Add(lost_, hn::Add(hn::Sub(sum_, hn::Sub(sum, taken)), hn::Sub(v, taken)));
    sum_ = sum;
  }
  HWY_INLINE void Merge(const LaneTotals& other) {
    Add(other.sum_);
    lost_ = hn::Add(lost_, other.lost_);
  }
  // An infinite sum has NaN for its lost part.
  HWY_INLINE Vector<double> PerLane() const {
    return hn::IfThenElse(hn::IsFinite(sum_), hn::Add(sum_, lost_), sum_);
  }
  HWY_INLINE long double AcrossLanes() const {
    double lanes[kLanes<double>];
    hn::StoreU(sum_, Tag<double>(), lanes);
    long double total = hn::ReduceSum(Tag<double>(), lost_);
    for (const double lane : lanes) total += lane;
    return total;
  }

 private:
  Vector<double> sum_ = Splat(0.0);
  Vector<double> lost_ = Splat(0.0);
};

template <class R, int kSums>
struct Runs {
  Vector<R> of[kSums];
  HWY_INLINE Runs() {
    for (auto& run : of) run = Splat(R(0));
  }
  HWY_INLINE Vector<R>& operator[](int k) { return of[k]; }
};

// Takes kSums sums over [0, count) at once. add(index, extent, runs) adds one vector's terms to
// runs[0] to runs[kSums - 1]. A term meets at most 7 roundings before it reaches its total.
template <class R, int kSums, class Add>
HWY_INLINE std::array<Wide<R>, kSums> Sum(int64_t count, Add add) {
  constexpr int64_t lanes = kLanes<R>;
  // Independent chains hide the latency of an addition; eight runs in all fit the registers.
  constexpr int kChains = kSums <= 2 ? 4 : 2;
  constexpr int64_t kStep = kChains * lanes;
  constexpr int64_t kRun = 6 * kStep;

  LaneTotals<R> totals[kSums];
  for (int64_t i = 0; i < count;) {
    const int64_t end = std::min(count, i + kRun);
    Runs<R, kSums> a, b, c, d;
    for (; i + kStep <= end; i += kStep) {
      add(i, FirstOfPair(), a);
      add(i + lanes, SecondOfPair(), b);
      if constexpr (kChains == 4) {
        add(i + 2 * lanes, FirstOfPair(), c);
        add(i + 3 * lanes, SecondOfPair(), d);
      }
    }
    if (i < end) {
      if (i + lanes <= end) add(i, Whole(), a), i += lanes;
      if constexpr (kChains == 4) {
        if (i + lanes <= end) add(i, Whole(), c), i += lanes;
        if (i + lanes <= end) add(i, Whole(), d), i += lanes;
      }
      if (i < end) add(i, Part{static_cast<size_t>(end - i)}, b), i = end;
    }
    for (int k = 0; k < kSums; ++k) {
      const auto pair = hn::Add(a[k], b[k]);
      totals[k].Add(kChains == 4 ? hn::Add(pair, hn::Add(c[k], d[k])) : pair);
    }
  }
  std::array<Wide<R>, kSums> sums;
  for (int k = 0; k < kSums; ++k) sums[k] = totals[k].AcrossLanes();
  return sums;
}

}  // namespace normcheck::cpu
