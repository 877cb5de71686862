// LayerNorm and RMSNorm forward: one pass over a row for its moments, and a second, from cache,
// that writes y. A few very wide rows are written in strips of columns.

#include "cpu/parameter.h"
#include "cpu/strips.h"

namespace normcheck::cpu {
namespace {

constexpr int64_t kMostStripRows = 16;

// Strips pay where a row and its parameters overflow L2, but only while the first row is still in
// L3 when the last has been measured. Beyond that they would read x from memory twice.
bool TakesStrips(int64_t rows, int64_t row_bytes) {
  constexpr int64_t kLeastRowBytes = 1 << 20;
  return row_bytes >= kLeastRowBytes && (rows - 1) * row_bytes < kMostStripRows * kLeastRowBytes;
}

template <bool kCentre, class T>
struct FirstPass {
  using R = Real<T>;
  using Terms = Normaliser<R>;
  static constexpr int kSums = kCentre ? 2 : 1;

  template <class D>
  HWY_INLINE auto AdderOf(int64_t start, D deviation) const {
    return [x = x + start, deviation](int64_t i, auto extent, auto& runs) NORMCHECK_INLINE_LAMBDA {
      FetchInput(x, i, extent);
      AddDeviations<kCentre>(deviation(Load(x + i, extent), extent), runs);
    };
  }

  HWY_INLINE Terms TermsOf(const Moments<R>& moments, const std::array<Wide<R>, kSums>&) const {
    return Terms::Of(moments, Terms::Slope(moments));
  }

  HWY_INLINE void TermsOf(const NarrowRows<kCentre, kSums>& rows, Normaliser<float>* terms) const {
    for (int64_t k = 0; k < rows.kRows; ++k) terms[k] = rows.NormaliserOf(k);
  }

  static HWY_INLINE bool AreSound(const Terms&) { return true; }

  const T* x;
};

template <bool kCentre, class T, class P>
class Forward {
  using R = Real<T>;

 public:
  Forward(const Norm& norm, const ForwardBuffers& buffers)
      : rows_(norm.rows),
        width_(norm.width),
        x_(static_cast<const T*>(buffers.x)),
        gamma_(Parameter<P>::OrOnes(buffers.gamma)),
        beta_(Parameter<P>::OrZeros(buffers.beta)),
        y_(static_cast<T*>(buffers.y)),
        stream_(y_ != x_ && ShouldStream(y_, rows_, width_)),
        pipeline_(norm, {x_}) {}

  void ByRows(const RunTasks& run) const {
    // Large inputs get long tasks, so that two threads seldom fault on the same huge page.
    const int64_t task_rows = std::max(CeilDiv(kTaskElements, width_), rows_ / 64);
    run(CeilDiv(rows_, task_rows), [&](int64_t task) {
      Rows(task * task_rows, std::min(rows_, (task + 1) * task_rows));
    });
  }

  void ByStrips(const RunTasks& run) const {
    Normaliser<R> terms[kMostStripRows];
    const Strips<T> strips(rows_, width_);
    strips.Run(pipeline_, terms, stream_, run, [&](int64_t begin, int64_t end, auto stream) {
      for (int64_t row = 0; row < rows_; ++row) {
        const T* x = x_ + row * width_;
        const int64_t ahead = strips.Ahead(row, 1), far_ahead = strips.Ahead(row, 2);
        const auto write = WriterOf<decltype(stream)::value, true>(row, terms[row], ahead);
        ForEachVector<R>(begin, end, [&](int64_t i, auto extent) NORMCHECK_INLINE_LAMBDA {
          FetchInput(x, i, extent, ahead, far_ahead);
          write(i, extent);
        });
      }
    });
  }

 private:
  void Rows(int64_t begin, int64_t end) const {
    WithStreaming(stream_, [&](auto stream) {
      pipeline_.Run(
          begin, end,
          [&](int64_t row, const Normaliser<R>& terms, auto scaled) NORMCHECK_INLINE_LAMBDA {
            return WriterOf<decltype(stream)::value, scaled>(row, terms, kAheadBytes);
          },
          [](int64_t) {});
    });
  }

  // A function that writes a vector of a row's y. It prefetches so many bytes `ahead` in y.
  template <bool kStream, bool kScaled>
  HWY_INLINE auto WriterOf(int64_t row, const Normaliser<R>& normaliser, int64_t ahead) const {
    const T* x = x_ + row * width_;
    T* y = y_ + row * width_;
    const auto gamma = gamma_, beta = beta_;
    const Normalise<kCentre, R, kScaled> normalise(normaliser);
    const auto y_of = [=](auto v, auto g, auto b) NORMCHECK_INLINE_LAMBDA {
      return kCentre ? hn::MulAdd(normalise(v), g, b) : hn::Mul(normalise(v), g);
    };
    return [=](int64_t i, auto extent) NORMCHECK_INLINE_LAMBDA {
      using Extent = decltype(extent);
      constexpr bool kInPairs = std::is_same_v<P, hwy::bfloat16_t>;
      if constexpr (!kStream) KeepAhead(y, i, ahead, extent);
      const P *g = gamma.At(i, extent), *b = beta.At(i, extent);
      if constexpr (kInPairs && std::is_same_v<Extent, FirstOfPair>) {
        const auto v = BfloatPair::Load(x + i, extent);
        const auto gs = BfloatPair::Load(g, extent), bs = BfloatPair::Load(b, extent);
        const BfloatPair pair{y_of(v.even, gs.even, bs.even), y_of(v.odd, gs.odd, bs.odd)};
        pair.Store(y + i, extent, kStream);
      } else if constexpr (!kInPairs || !std::is_same_v<Extent, SecondOfPair>) {
        Store(y_of(Load(x + i, extent), Load(g, extent), Load(b, extent)), y + i, extent, kStream);
      }
    };
  }

  const int64_t rows_, width_;
  const T* const x_;
  const Parameter<P> gamma_, beta_;
  T* const y_;
  const bool stream_;
  const Pipeline<kCentre, FirstPass<kCentre, T>> pipeline_;
};

}  // namespace

void NormForward(const Norm& norm, const ForwardBuffers& buffers, const RunTasks& run) {
  if (norm.rows == 0 || norm.width == 0) return;
  WithTypesOf(norm, [&](auto centre, auto t, auto p) {
    const Forward<centre, decltype(t), decltype(p)> forward(norm, buffers);
    TakesStrips(norm.rows, norm.width * sizeof(t)) ? forward.ByStrips(run) : forward.ByRows(run);
  });
}

}  // namespace normcheck::cpu
