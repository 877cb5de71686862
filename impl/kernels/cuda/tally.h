// What is known of the elements reduced so far. Tallies merge, and give every reduction.
//
// All tallies of a tensor measure from one anchor, its first element, so they merge by addition.
// The anchor lies within sqrt(count) deviations of the mean: the variance cancels by at most a
// factor of count, which the second half of a DoubleDouble absorbs.
#pragma once

#include "cuda/totals.h"

namespace normcheck::cuda {

// The parts of a tally that the reductions asked for depend on. The others are not kept up,
// but for this: the extremes always see an infinity, since a sum takes its sign from them.
struct Needs {
  bool extremes, deviations, squares, sizes, product;
};

struct alignas(kVectorBytes) Tally {
  static constexpr int kExponentLimit = 1022;

  // The sums of d, d^2 and |x|, for d = x - anchor, with x in units of 2^unit. They hold nothing
  // of use once a NaN or an infinity is counted.
  DoubleDouble deviations, squares, sizes;
  int64_t unit = -kExponentLimit;
  double min = INFINITY, max = -INFINITY;
  // The product is fraction * 2^exponent.
  double fraction = 1;
  int64_t exponent = 0;
  int64_t nans = 0, infinities = 0;

  NORMCHECK_DEVICE void RaiseUnit(int64_t to) {
    if (to <= unit) return;
    const double factor = PowerOfTwo(static_cast<int>(unit - to));
    deviations = {deviations.high * factor, deviations.low * factor};
    squares = {squares.high * factor * factor, squares.low * factor * factor};
    sizes = {sizes.high * factor, sizes.low * factor};
    unit = to;
  }

  NORMCHECK_DEVICE double InUnits(double x) const {
    return x * PowerOfTwo(static_cast<int>(-unit));
  }

  // `factor` lies within 2^-1000 to 2^1000, unless it is zero or not finite.
  NORMCHECK_DEVICE void MultiplyBy(double factor) {
    fraction *= factor;
    const int shift = ClampedExponent(fabs(fraction), kExponentLimit);
    fraction *= PowerOfTwo(-shift);
    exponent += shift;
  }

  template <class R>
  NORMCHECK_DEVICE void CountIfNotFinite(R x) {
    nans += x != x;
    infinities += fabs(x) == INFINITY;
  }

  static NORMCHECK_DEVICE Tally Merged(Tally a, Tally b) {
    a.RaiseUnit(b.unit);
    b.RaiseUnit(a.unit);
    a.deviations = (a.deviations + b.deviations).Normalised();
    a.squares = (a.squares + b.squares).Normalised();
    a.sizes = a.sizes + b.sizes;
    a.min = fmin(a.min, b.min);
    a.max = fmax(a.max, b.max);
    a.MultiplyBy(b.fraction);
    a.exponent += b.exponent;
    a.nans += b.nans;
    a.infinities += b.infinities;
    return a;
  }

  NORMCHECK_DEVICE Array<double, kReductionCount> Summarise(int64_t count, double anchor) const {
    const DoubleDouble n{static_cast<double>(count)}, origin{InUnits(anchor)};
    const double total = static_cast<double>((deviations + n * origin).Normalised());
    const double spread = static_cast<double>(squares * n + -(deviations * deviations));
    const double variance = count == 0 ? NAN : fmax(spread, 0.0) / n.high / n.high;
    const double energy = static_cast<double>(
        squares + origin * (deviations + deviations + n * origin).Normalised());
    const int scale = static_cast<int>(unit);
    const int64_t beyond_range = 4096;
    const int64_t power = exponent < -beyond_range ? -beyond_range
                          : exponent > beyond_range ? beyond_range
                                                    : exponent;
    Array<double, kReductionCount> values;
    values[kMin] = min;
    values[kMax] = max;
    values[kMean] = ldexp(total / n.high, scale);
    values[kStd] = ldexp(sqrt(variance), scale);
    values[kVariance] = ldexp(variance, 2 * scale);
    values[kSum] = ldexp(total, scale);
    values[kProd] = ldexp(fraction, static_cast<int>(power));
    values[kL1] = ldexp(static_cast<double>(sizes), scale);
    values[kL2] = ldexp(sqrt(energy), scale);
    if (infinities) {
      values[kSum] = values[kMean] = (min == -INFINITY ? min : 0) + (max == INFINITY ? max : 0);
      values[kStd] = values[kVariance] = NAN;
      values[kL1] = values[kL2] = INFINITY;
    }
#pragma unroll
    for (int k = 0; k < kReductionCount; ++k) values[k] = nans ? NAN : values[k];
    return values;
  }
};

// Adds to a tally values of any magnitude, one by one.
class Tallier {
 public:
  NORMCHECK_DEVICE Tallier(double anchor, const Needs& needs) : anchor_(anchor), needs_(needs) {
    MakeRoomFor(anchor);
  }

  NORMCHECK_DEVICE void Add(double x) {
    if (!(fabs(x) < limit_)) {
      MakeRoomFor(x);
      tally.CountIfNotFinite(x);
      Include(x);
    }
    if (needs_.extremes) Include(x);
    if (needs_.product) {
      const int size = ClampedExponent(fabs(x), Tally::kExponentLimit);
      tally.MultiplyBy(x * PowerOfTwo(-size));
      tally.exponent += size;
    }
    const double scaled = x * factor_;
    if (needs_.deviations) {
      const DoubleDouble d = DoubleDouble::Sum(scaled, -origin_);
      tally.deviations = tally.deviations + d;
      if (needs_.squares) tally.squares = tally.squares + d * d;
    }
    if (needs_.sizes) tally.sizes = tally.sizes + DoubleDouble{fabs(scaled)};
  }

  Tally tally;

 private:
  NORMCHECK_DEVICE void MakeRoomFor(double x) {
    tally.RaiseUnit(ClampedExponent(fabs(x), Tally::kExponentLimit));
    factor_ = tally.InUnits(1);
    origin_ = tally.InUnits(anchor_);
    limit_ = PowerOfTwo(static_cast<int>(tally.unit) + 1);
  }

  NORMCHECK_DEVICE void Include(double x) {
    tally.min = fmin(tally.min, x);
    tally.max = fmax(tally.max, x);
  }

  const double anchor_;
  const Needs& needs_;
  double factor_, origin_;  // One and the anchor, in the tally's units.
  double limit_;            // Finite. A value below it leaves the unit as it is.
};

}  // namespace normcheck::cuda
