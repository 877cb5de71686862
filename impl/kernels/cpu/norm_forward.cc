// LayerNorm and RMSNorm forward: one pass over a row for its moments, and a second, from cache,
// that writes y. Both passes prefetch, so that memory is busy throughout.

#include "cpu/kernels.h"
#include "cpu/narrow_rows.h"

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
        y_(static_cast<T*>(buffers.y)),
        group_(RowsInGroup<T>(width_, 1)),
        stream_(y_ != x_ && ShouldStream(y_, norm.rows, width_)) {}

  void Rows(int64_t begin, int64_t end) const {
    Normaliser<R> normalisers[kMostRowsInGroup];
    for (int64_t first = begin; first < end; first += group_) {
      const int64_t count = std::min(group_, end - first);
      if (IsNarrow<T>(width_)) {
        MeasureNarrow(first, count, normalisers);
      } else {
        for (int64_t k = 0; k < count; ++k) normalisers[k] = Measure(first + k, k, 0);
      }
      for (int64_t k = 0; k < count; ++k) {
        if (gamma_ && beta_) Write<true, true>(first + k, normalisers[k], k);
        else if (gamma_) Write<true, false>(first + k, normalisers[k], k);
        else if (beta_) Write<false, true>(first + k, normalisers[k], k);
        else Write<false, false>(first + k, normalisers[k], k);
      }
    }
    if (stream_) hwy::FlushStream();
  }

 private:
  // While row k of a group is worked on, this much of the next group's x is prefetched, at half
  // the pace: its first half in the first pass, and the rest in the second.
  HWY_INLINE int64_t Ahead(int64_t k, int pass) const {
    return ((2 + pass) * group_ - k) * width_ * static_cast<int64_t>(sizeof(T)) / 2;
  }

  // The function that loads a vector of a row in the first pass.
  HWY_INLINE auto LoaderOf(int64_t row, int64_t k) const {
    const T* x = x_ + row * width_;
    // Unless y is streamed, its lines must be fetched too.
    const T* other = stream_ ? x : y_ + row * width_;
    return [x, other, ahead = Ahead(k, 0)](int64_t i, auto extent) NORMCHECK_INLINE_LAMBDA {
      KeepAhead<2>(x, i, ahead, extent);
      KeepAhead(other, i, 0, extent);
      return Load(x + i, extent);
    };
  }

  HWY_NOINLINE Normaliser<R> Measure(int64_t row, int64_t k, R first_shift) const {
    const auto pass = [&, load = LoaderOf(row, k)](Frame<R> frame) NORMCHECK_INLINE_LAMBDA {
      return SumDeviations<kCentre>(width_, frame, load);
    };
    const auto moments =
        FindMoments<kCentre>(x_ + row * width_, width_, epsilon_, pass, first_shift);
    return Normaliser<R>::Of(moments, Normaliser<R>::Slope(moments));
  }

  HWY_INLINE void MeasureNarrow(int64_t first, int64_t count, Normaliser<R>* normalisers) const {
    if constexpr (std::is_same_v<R, float>) {
      const NarrowRows<kCentre, kCentre ? 2 : 1> rows(
          count, width_, epsilon_,
          [&](int64_t k, int64_t i, auto extent, auto& runs) NORMCHECK_INLINE_LAMBDA {
            const auto x = LoaderOf(first + k, k)(i, extent);
            runs[0] = hn::MulAdd(x, x, runs[0]);
            if constexpr (kCentre) runs[1] = hn::Add(runs[1], x);
          });
      for (int64_t k = 0; k < count; ++k) {
        normalisers[k] = HWY_LIKELY(rows.IsSettled(k)) ? rows.NormaliserOf(k)
                                                       : Measure(first + k, k, rows.ShiftFor(k));
      }
    }
  }

  template <bool kGamma, bool kBeta>
  HWY_INLINE void Write(int64_t row, const Normaliser<R>& normaliser, int64_t k) const {
    const T* x = x_ + row * width_;
    T* y = y_ + row * width_;
    const P *gamma = gamma_, *beta = beta_;
    const int64_t ahead = Ahead(k, 1);
    const bool stream = stream_;
    const Normalise<kCentre, R> normalise(normaliser);
    const auto y_of = [&](auto v, auto g, auto b) NORMCHECK_INLINE_LAMBDA {
      const auto h = normalise(v);
      if constexpr (kGamma && kBeta) return hn::MulAdd(h, g, b);
      else if constexpr (kGamma) return hn::Mul(h, g);
      else if constexpr (kBeta) return hn::Add(h, b);
      else return h;
    };
    int64_t done = 0;
    if constexpr (std::is_same_v<P, hwy::bfloat16_t>) {
      for (; done + 2 * kLanes<R> <= width_; done += 2 * kLanes<R>) {
        KeepAhead<2>(x, done, ahead, FirstOfPair());
        const auto v = BfloatPair::Load(x + done);
        const auto g = kGamma ? BfloatPair::Load(gamma + done) : v;
        const auto b = kBeta ? BfloatPair::Load(beta + done) : v;
        const BfloatPair pair{y_of(v.even, g.even, b.even), y_of(v.odd, g.odd, b.odd)};
        pair.Store(y + done, stream);
      }
    }
    ForEachVector<R>(done, width_, [&](int64_t i, auto extent) NORMCHECK_INLINE_LAMBDA {
      KeepAhead<2>(x, i, ahead, extent);
      const auto v = Load(x + i, extent);
      const auto g = kGamma ? Load(gamma + i, extent) : v, b = kBeta ? Load(beta + i, extent) : v;
      Store(y_of(v, g, b), y + i, extent, stream);
    });
  }

  const int64_t width_;
  const double epsilon_;
  const T* const x_;
  const P* const gamma_;
  const P* const beta_;
  T* const y_;
  const int64_t group_;
  const bool stream_;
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
