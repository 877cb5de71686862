// Finds what turns a row's x into h = (x - mean) / sqrt(variance + epsilon), at any offset and
// magnitude, and usually in one pass and one reduction.
//
// The method is that of cpu/moments.h: sum d and d^2 for d = x * scale - shift, and repeat with a
// better shift if the variance cancels, or with a better scale if the squares leave their range.
#pragma once

#include "cuda/rows.h"
#include "cuda/totals.h"

namespace normcheck::cuda {

// The most that a norm reduces at once: four DoubleDoubles.
constexpr int kNormValueBytes = 64;

// What every row of a launch has in common.
struct RowShape {
  explicit RowShape(const Norm& norm)
      : rows(norm.rows),
        width(norm.width),
        per_column(1.0 / norm.width),
        epsilon(norm.epsilon),
        root_epsilon(std::sqrt(norm.epsilon)),
        flat_r(1 / root_epsilon) {}

  int64_t rows, width;
  double per_column, epsilon, root_epsilon;
  double flat_r;  // 1 / sqrt(variance + epsilon) of a constant row.
};

template <class R>
struct Normaliser {
  R scale = 1, shift = 0, slope = 0, intercept = 0;

  template <bool kCentre>
  NORMCHECK_DEVICE R Deviation(R x) const {
    return kCentre ? fma(x, scale, -shift) : x * scale;
  }

  template <bool kCentre>
  NORMCHECK_DEVICE R Normalise(R x) const {
    return kCentre ? fma(Deviation<true>(x), slope, intercept) : Deviation<false>(x) * slope;
  }
};

template <class R, int kSums>
struct Moments {
  Normaliser<R> normaliser;
  double mean, slope;          // Of d, unrounded. The slope is zero if the row is flat.
  Array<double, kSums> means;  // Of d^2; then of d, if it is centred; then of the caller's terms.
};

// The power of two that brings the larger of max|x| and sqrt(epsilon) to about 1.
template <class T, Access kAccess, class Team>
NORMCHECK_DEVICE Real<T> ScaleFor(const Row<T, kAccess>& x, const Share<T, kAccess>& share,
                                  Team& team, const RowShape& shape) {
  Real<T> peak = 0;
  share.ForEachSlot([&](Slot slot) {
    const Values<T> values = x[slot];
#pragma unroll
    for (int k = 0; k < kLanes<T>; ++k) peak = fmax(peak, fabs(values[k]));
  });
  const auto larger = [](double a, double b) { return fmax(a, b); };
  const double size = team.Reduce(larger(peak, shape.root_epsilon), larger);
  constexpr int kLimit = sizeof(Real<T>) == 4 ? 126 : 1022;  // Keeps the scale normal.
  return static_cast<Real<T>>(PowerOfTwo(-ClampedExponent(size, kLimit)));
}

// further(slot, d, sums) adds a slot's terms to any sums beyond those of d^2 and d.
template <bool kCentre, int kSums, class T, Access kAccess, class Team, class Further>
NORMCHECK_DEVICE Moments<Real<T>, kSums> FindMoments(const Row<T, kAccess>& x,
                                                     const Share<T, kAccess>& share, Team& team,
                                                     const RowShape& shape, Further further) {
  using R = Real<T>;
  // Between these, neither d^2 nor a product of d with a gradient leaves the range of a float.
  constexpr double kLeastSquare = 0x1p-60, kGreatestSquare = 0x1p60;
  // The second move lands on the R nearest to the mean, where mean(d)^2 <= variance always.
  constexpr int kMostMoves = 3;

  Moments<R, kSums> found;
  Normaliser<R>& frame = found.normaliser;
  bool rescaled = false;
#pragma unroll 1
  for (int moves = 0;;) {
    Array<Total<R>, kSums> totals{};
    share.ForEachSlot([&](Slot slot) {
      Values<T> d = x[slot];
      Array<R, kSums> sums{};
#pragma unroll
      for (int k = 0; k < kLanes<T>; ++k) {
        // Padding lanes hold -shift after centring; unmasked, each would add to the variance.
        d[k] = k < slot.count ? frame.template Deviation<kCentre>(d[k]) : 0;
        sums[0] = fma(d[k], d[k], sums[0]);
        if constexpr (kCentre) sums[1] += d[k];
      }
      further(slot, d, sums);
      AddTerms(sums, totals);
    });
    found.means = Rounded<double>(team.Sum(totals));
#pragma unroll
    for (int k = 0; k < kSums; ++k) {
      // A float64 row has no digit to spare for a rounded reciprocal.
      found.means[k] = sizeof(R) == 8 ? found.means[k] / static_cast<double>(shape.width)
                                      : found.means[k] * shape.per_column;
    }

    const double epsilon = shape.epsilon * frame.scale * frame.scale;
    const double size = found.means[0] + epsilon;
    if (!(size >= kLeastSquare && size <= kGreatestSquare) && !rescaled) {
      frame = {ScaleFor(x, share, team, shape), 0};
      rescaled = true;
      moves = 0;
      continue;
    }
    found.mean = 0;
    if constexpr (kCentre) found.mean = found.means[1];
    double variance = fma(-found.mean, found.mean, found.means[0]);
    if (kCentre && 4 * found.mean * found.mean > variance) {
      if (moves++ < kMostMoves) {
        frame.shift = static_cast<R>(frame.shift + found.mean);
        continue;
      }
      variance = fmax(variance, 0.0);
    }
    // A huge constant row has d = 0, and its scale can shrink epsilon until the slope overflows.
    const bool flat = variance == 0 && epsilon < kLeastSquare && shape.epsilon > 0;
    // rsqrt is the cheaper by far, but may be off by a unit in the last place of a double.
    const double square = variance + epsilon;
    found.slope = flat ? 0 : sizeof(R) == 8 ? 1 / sqrt(square) : rsqrt(square);
    frame.slope = static_cast<R>(found.slope);
    frame.intercept = static_cast<R>(-found.mean * found.slope);
    return found;
  }
}

}  // namespace normcheck::cuda
