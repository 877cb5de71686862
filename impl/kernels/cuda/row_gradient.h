// One row of the backward pass. With w = dy * gamma and r = 1 / sqrt(variance + epsilon):
//
//   dx = r (w - mean(w) - h mean(w h))      dgamma = sum(dy h)      dbeta = sum(dy)
//
// The pass that finds the moments also finds both means of w; nothing is saved from forward.
#pragma once

#include "cuda/moments.h"

namespace normcheck::cuda {

// The gradients that are summed over rows: dgamma, and for LayerNorm dbeta.
template <bool kCentre>
constexpr int kParameters = kCentre ? 2 : 1;

template <class R>
struct RowGradient {
  Normaliser<R> normaliser;
  R mean_w, mean_wh;
  R r[2];  // Two factors, since r alone can leave the range of R while dx does not.

  // Returns dx, and turns `x` into h.
  template <bool kCentre, int kCount>
  NORMCHECK_DEVICE Array<R, kCount> Apply(Array<R, kCount>& x, const Array<R, kCount>& dy,
                                          const Array<R, kCount>& gamma) const {
    Array<R, kCount> dx;
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      x[k] = normaliser.template Normalise<kCentre>(x[k]);
      const R w = dy[k] * gamma[k];
      dx[k] = fma(-x[k], mean_wh, kCentre ? w - mean_w : w) * r[0] * r[1];
    }
    return dx;
  }
};

template <bool kCentre, class T, Access kAccess, class Team>
NORMCHECK_DEVICE RowGradient<Real<T>> FindRowGradient(const Row<T, kAccess>& x,
                                                      const Row<T, kAccess>& dy,
                                                      const Scales<T, kAccess>& gamma,
                                                      const Share<T, kAccess>& share, Team& team,
                                                      const RowShape& shape) {
  using R = Real<T>;
  constexpr int kSums = kCentre ? 4 : 2, kWd = kSums / 2, kW = kSums - 1;
  const auto moments = FindMoments<kCentre, kSums>(
      x, share, team, shape, [&](Slot slot, const Values<T>& d, Array<R, kSums>& sums) {
        const Values<T> g = dy[slot], scales = gamma[slot];
#pragma unroll
        for (int k = 0; k < kLanes<T>; ++k) {
          const R w = g[k] * scales[k];
          sums[kWd] = fma(w, d[k], sums[kWd]);
          if constexpr (kCentre) sums[kW] += w;
        }
      });
  const double mean_w = kCentre ? moments.means[kW] : 0;
  const bool flat = moments.slope == 0;
  return {moments.normaliser,
          static_cast<R>(mean_w),
          static_cast<R>(fma(-moments.mean, mean_w, moments.means[kWd]) * moments.slope),
          {flat ? static_cast<R>(shape.flat_r) : moments.normaliser.slope,
           flat ? 1 : moments.normaliser.scale}};
}

}  // namespace normcheck::cuda
