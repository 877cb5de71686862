// The mean and variance of a row, accurate at any offset and magnitude, and usually in one pass.
//
// A pass sums d and d^2 for d = x * scale - shift. The variance, mean(d^2) - mean(d)^2, cancels
// only when mean(d) is large beside the spread. Then the pass repeats with the shift moved onto
// the mean. If the squares leave the safe range, it repeats with a power of two as the scale.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/sums.h"

namespace normcheck::cpu {

template <class R>
struct Frame {
  R scale = 1;
  R shift = 0;
};

template <class R>
struct Moments {
  Frame<R> frame;
  Wide<R> mean;      // Of d. Zero when nothing is centred.
  Wide<R> variance;  // Of d; or mean(d^2) when nothing is centred.
  Wide<R> epsilon;   // In the units of d^2.
};

// Turns vectors of x into vectors of d. Without kScaled, the frame's scale must be 1.
template <bool kCentre, class R, bool kScaled = true>
class Deviation {
 public:
  HWY_INLINE explicit Deviation(Frame<R> frame)
      : scale_(Splat(frame.scale)), shift_(Splat(frame.shift)) {}

  template <class Extent>
  HWY_INLINE Vector<R> operator()(Vector<R> x, Extent extent) const {
    if constexpr (!kCentre) return kScaled ? hn::Mul(x, scale_) : x;
    const auto d = kScaled ? hn::MulSub(x, scale_, shift_) : hn::Sub(x, shift_);
    // Padding lanes hold -shift after centring; unmasked, each would add shift^2 to the variance.
    return WithPadding(d, Splat(R(0)), extent);
  }

 private:
  Vector<R> scale_, shift_;
};

// The Deviation of the default frame.
struct AsIs {
  template <class V, class Extent>
  HWY_INLINE V operator()(V x, Extent) const {
    return x;
  }
};

// Between these, neither d^2 nor a product of d with a gradient leaves the range of a float.
constexpr double kLeastSquare = 0x1p-60;
constexpr double kGreatestSquare = 0x1p60;

template <class W>
HWY_INLINE bool IsInRange(W square) {
  return (square >= kLeastSquare) & (square <= kGreatestSquare);
}

template <class W>
HWY_INLINE bool Cancels(W mean, W variance) {
  return 4 * mean * mean > variance;
}

// The power of two that brings the larger of max|x| and sqrt(epsilon) to about 1.
template <class T>
HWY_NOINLINE Real<T> ScaleFor(const T* x, int64_t count, double epsilon) {
  using R = Real<T>;
  auto peaks = Splat(R(0));
  ForEachVector<R>(0, count, [&](int64_t i, auto extent) NORMCHECK_INLINE_LAMBDA {
    peaks = hn::Max(peaks, hn::Abs(Load(x + i, extent)));
  });
  const double size = std::max<double>(hn::ReduceMax(Tag<R>(), peaks), std::sqrt(epsilon));
  if (!(size > 0 && std::isfinite(size))) return 1;
  constexpr int kLimit = std::numeric_limits<R>::max_exponent - 2;  // Keeps the scale normal.
  return std::ldexp(R(1), std::clamp(-std::ilogb(size), -kLimit, kLimit));
}

// pass(frame) returns the sums of d and d^2 over the row. Its last call is with the frame that
// is returned, so it may take further sums on the way.
template <bool kCentre, class T, class Pass>
HWY_INLINE Moments<Real<T>> FindMoments(const T* x, int64_t count, double epsilon, Pass pass,
                                        Real<T> first_shift = 0) {
  using R = Real<T>;
  using W = Wide<R>;
  // The second move lands on the R nearest to the mean, where mean(d)^2 <= variance always.
  constexpr int kMostMoves = 3;
  const W share = W(1) / count;
  Moments<R> found{{1, first_shift}, 0, 0, epsilon};
  bool rescaled = false;
  for (int moves = 0;;) {
    const auto [sum, sum_of_squares] = pass(found.frame);
    const W square = sum_of_squares * share;
    if (HWY_UNLIKELY(!IsInRange(square + found.epsilon) && !rescaled)) {
      const R scale = ScaleFor(x, count, epsilon);
      found = {{scale, 0}, 0, 0, W(epsilon) * scale * scale};
      rescaled = true;
      moves = 0;
      continue;
    }
    found.mean = kCentre ? sum * share : 0;
    found.variance = square - found.mean * found.mean;
    if (!kCentre || !Cancels(found.mean, found.variance)) return found;
    if (moves++ == kMostMoves) {
      found.variance = std::max(found.variance, W(0));
      return found;
    }
    found.frame.shift = static_cast<R>(found.frame.shift + found.mean);
  }
}

// Every pass has d^2 as its first sum, and if kCentre d as its second.
template <bool kCentre, class V, class Runs>
HWY_INLINE void AddDeviations(V d, Runs& runs) {
  runs[0] = hn::MulAdd(d, d, runs[0]);
  if constexpr (kCentre) runs[1] = hn::Add(runs[1], d);
}

// A pass that takes no further sums. load(index, extent) gives a vector of x.
template <bool kCentre, class R, class LoadX>
HWY_INLINE std::array<Wide<R>, 2> SumDeviations(int64_t count, Frame<R> frame, LoadX load) {
  const Deviation<kCentre, R> deviation(frame);
  constexpr int kSums = kCentre ? 2 : 1;
  const auto sums =
      Sum<R, kSums>(count, [&](int64_t i, auto extent, auto& runs) NORMCHECK_INLINE_LAMBDA {
        AddDeviations<kCentre>(deviation(load(i, extent), extent), runs);
      });
  return {kCentre ? sums[kSums - 1] : 0, sums[0]};
}

}  // namespace normcheck::cpu
