// The first pass of backward: the moments of a row, and both means of w = dy * gamma.
#pragma once

#include "cpu/parameter.h"
#include "cpu/pipeline.h"

namespace normcheck::cpu {

template <class R>
struct RowTerms {
  Normaliser<R> normaliser;
  R mean_w;
  R mean_wh;
  R r[2];  // Two factors, since r alone can leave the range of R while dx does not.

  // If not, r[1] is 1 too.
  HWY_INLINE bool IsScaled() const { return normaliser.IsScaled(); }
};

template <bool kCentre, class T, class P>
struct GradientPass {
  using R = Real<T>;
  using Terms = RowTerms<R>;
  // It sums d^2 and w d; and if kCentre, d and w.
  static constexpr int kSums = kCentre ? 4 : 2;
  static constexpr int kProducts = kSums - 1, kWeights = kCentre ? 2 : 0;

  template <class D>
  HWY_INLINE auto AdderOf(int64_t start, D deviation) const {
    return [x = x + start, dy = dy + start, gamma = gamma, deviation](
               int64_t i, auto extent, auto& runs) NORMCHECK_INLINE_LAMBDA {
      FetchInput(x, i, extent);
      FetchInput(dy, i, extent);
      const auto d = deviation(Load(x + i, extent), extent);
      const auto w = hn::Mul(Load(dy + i, extent), Load(gamma.At(i, extent), extent));
      AddDeviations<kCentre>(d, runs);
      runs[kProducts] = hn::MulAdd(w, d, runs[kProducts]);
      if constexpr (kCentre) runs[kWeights] = hn::Add(runs[kWeights], w);
    };
  }

  HWY_INLINE Terms TermsOf(const Moments<R>& moments,
                           const std::array<Wide<R>, kSums>& sums) const {
    const Wide<R> slope = Normaliser<R>::Slope(moments), sum_w = kCentre ? sums[kWeights] : 0;
    Terms terms{Normaliser<R>::Of(moments, slope),
                static_cast<R>(sum_w * share),
                static_cast<R>((sums[kProducts] - moments.mean * sum_w) * share * slope),
                {static_cast<R>(slope), moments.frame.scale}};
    if (HWY_UNLIKELY(Normaliser<R>::IsFlat(moments))) {
      terms.r[0] = static_cast<R>(1 / std::sqrt(Wide<R>(epsilon)));
      terms.r[1] = 1;
    }
    return terms;
  }

  HWY_INLINE void TermsOf(const NarrowRows<kCentre, kSums>& rows, RowTerms<float>* terms) const {
    constexpr int64_t kRows = NarrowRows<kCentre, kSums>::kRows;
    float mean_w[kRows], mean_wh[kRows];
#pragma GCC unroll 1  // Unrolled, it would not be vectorised.
    for (int64_t k = 0; k < kRows; ++k) {
      const double sum_w = kCentre ? rows.SumOf(kWeights, k) : 0;
      const double sum_wd = rows.SumOf(kProducts, k);
      mean_w[k] = static_cast<float>(sum_w * share);
      mean_wh[k] = static_cast<float>((sum_wd - rows.mean[k] * sum_w) * share * rows.slope[k]);
    }
    for (int64_t k = 0; k < kRows; ++k) {
      const auto normaliser = rows.NormaliserOf(k);
      terms[k] = {normaliser, mean_w[k], mean_wh[k], {normaliser.slope, 1}};
    }
  }

  // A sum of w can overflow across the lanes, where a row measured alone has more range.
  static HWY_INLINE bool AreSound(const Terms& terms) {
    return std::isfinite(terms.mean_w + terms.mean_wh);
  }

  const T *x, *dy;
  Parameter<P> gamma;
  Wide<R> share;  // 1 / width.
  double epsilon;
};

}  // namespace normcheck::cpu
