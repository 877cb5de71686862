// The few numbers that turn a row's x into h = (x - mean) / sqrt(variance + epsilon).
#pragma once

#include "cpu/moments.h"

namespace normcheck::cpu {

// h = d * slope + intercept.
template <class R>
struct Normaliser {
  Frame<R> frame;
  R slope;
  R intercept;

  HWY_INLINE bool IsScaled() const { return frame.scale != 1; }

  static HWY_INLINE Wide<R> Slope(const Moments<R>& moments) {
    // A huge constant row has d = 0, and its scale can shrink epsilon until the slope overflows.
    if (HWY_UNLIKELY(IsFlat(moments))) return 0;
    return 1 / std::sqrt(moments.variance + moments.epsilon);
  }

  static HWY_INLINE bool IsFlat(const Moments<R>& moments) {
    return moments.epsilon < kLeastSquare && moments.variance == 0 && moments.epsilon > 0;
  }

  static HWY_INLINE Normaliser Of(const Moments<R>& moments, Wide<R> slope) {
    return {moments.frame, static_cast<R>(slope), static_cast<R>(-moments.mean * slope)};
  }
};

template <bool kCentre, class R, bool kScaled>
class Normalise {
 public:
  HWY_INLINE explicit Normalise(const Normaliser<R>& row)
      : deviation_(row.frame), slope_(Splat(row.slope)), intercept_(Splat(row.intercept)) {}

  // Padding lanes come out as anything, and must not be stored.
  HWY_INLINE Vector<R> operator()(Vector<R> x) const {
    const auto d = deviation_(x, Whole());
    return kCentre ? hn::MulAdd(d, slope_, intercept_) : hn::Mul(d, slope_);
  }

 private:
  Deviation<kCentre, R, kScaled> deviation_;
  Vector<R> slope_, intercept_;
};

}  // namespace normcheck::cpu
