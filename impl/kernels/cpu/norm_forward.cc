// LayerNorm and RMSNorm forward: one pass over a row for its moments, and a second, from cache,
// that writes y. Each pass prefetches for the other, so that memory is busy during both.

#include "cpu/kernels.h"
#include "cpu/normaliser.h"

namespace normcheck::cpu {
namespace {

template <bool kCentre, class T, class P>
class Forward {
  using R = Real<T>;

 public:
  Forward(const Norm& norm, const ForwardBuffers& buffers)
      : width_(norm.width),
        epsilon_(norm.epsilon),
        x_(static_cast<const T*>(buffers.x)),
        gamma_(static_cast<const P*>(buffers.gamma)),
        beta_(static_cast<const P*>(buffers.beta)),
        y_(static_cast<T*>(buffers.y)) {}

  void Rows(int64_t begin, int64_t end) const {
    const int64_t group = RowsInGroup<T>(width_);
    Normaliser<R> normalisers[kMostRowsInGroup];
    for (int64_t first = begin; first < end; first += group) {
      const int64_t count = std::min(group, end - first);
      for (int64_t k = 0; k < count; ++k) normalisers[k] = Measure(first + k);
      for (int64_t k = 0; k < count; ++k) {
        if (gamma_ && beta_) Write<true, true>(first + k, normalisers[k], group);
        else if (gamma_) Write<true, false>(first + k, normalisers[k], group);
        else if (beta_) Write<false, true>(first + k, normalisers[k], group);
        else Write<false, false>(first + k, normalisers[k], group);
      }
    }
  }

 private:
  HWY_INLINE Normaliser<R> Measure(int64_t row) const {
    const T* x = x_ + row * width_;
    const T* y = y_ + row * width_;
    const auto load = [&](int64_t i, auto extent) NORMCHECK_INLINE_LAMBDA {
      PrefetchAhead(y + i, 0);
      return Load(x + i, extent);
    };
    const auto moments =
        FindMoments<kCentre>(x, width_, epsilon_, [&](Frame<R> frame) NORMCHECK_INLINE_LAMBDA {
          return SumDeviations<kCentre>(width_, frame, load);
        });
    return Normaliser<R>::Of(moments, Normaliser<R>::Slope(moments));
  }

  template <bool kGamma, bool kBeta>
  HWY_INLINE void Write(int64_t row, const Normaliser<R>& normaliser, int64_t group) const {
    const T* x = x_ + row * width_;
    T* y = y_ + row * width_;
    const P *gamma = gamma_, *beta = beta_;
    const int64_t next_group = group * width_ * sizeof(T);
    const Normalise<kCentre, R> normalise(normaliser);
    ForEachVector<R>(0, width_, [&](int64_t i, auto extent) NORMCHECK_INLINE_LAMBDA {
      PrefetchAhead(x + i, next_group);
      auto v = normalise(Load(x + i, extent));
      if constexpr (kGamma && kBeta) {
        v = hn::MulAdd(v, Load(gamma + i, extent), Load(beta + i, extent));
      } else if constexpr (kGamma) {
        v = hn::Mul(v, Load(gamma + i, extent));
      } else if constexpr (kBeta) {
        v = hn::Add(v, Load(beta + i, extent));
      }
      Store(v, y + i, extent);
    });
  }

  const int64_t width_;
  const double epsilon_;
  const T* const x_;
  const P* const gamma_;
  const P* const beta_;
  T* const y_;
};

}  // namespace

void NormForward(const Norm& norm, const ForwardBuffers& buffers, const RunTasks& run) {
  if (norm.rows == 0 || norm.width == 0) return;
  // Large inputs get long tasks, so that two threads seldom fault on the same huge page.
  const int64_t task_rows = std::max(CeilDiv(kTaskElements, norm.width), norm.rows / 64);
  WithTypesOf(norm, [&](auto centre, auto t, auto p) {
    const Forward<centre, decltype(t), decltype(p)> forward(norm, buffers);
    run(CeilDiv(norm.rows, task_rows), [&](int64_t task) {
      forward.Rows(task * task_rows, std::min(norm.rows, (task + 1) * task_rows));
    });
  });
}

}  // namespace normcheck::cpu
