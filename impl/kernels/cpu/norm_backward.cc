// LayerNorm and RMSNorm backward. With w = dy * gamma and r = 1 / sqrt(variance + epsilon):
//
//   dx = r (w - mean(w) - h mean(w h))      dgamma = sum(dy h)      dbeta = sum(dy)
//
// One pass over a row finds its moments and both means of w; nothing is saved from forward.
// A second pass writes dx and adds the row to dgamma and dbeta. Tall inputs are cut into blocks
// of rows, each with its own totals. Wide ones are cut into strips of columns, which need none.

#include <cstring>
#include <memory>

#include "cpu/kernels.h"
#include "cpu/narrow_rows.h"

namespace normcheck::cpu {
namespace {

constexpr int64_t kStripColumns = 1024;
constexpr int64_t kRowsInRun = 8;  // So a term of dgamma or dbeta meets at most 8 roundings.

struct Plan {
  bool by_strips;
  int64_t block_rows;
  int64_t blocks;

  explicit Plan(const Norm& norm) {
    // At 128 rows a block, the totals take at most a tenth of the memory of x.
    constexpr int64_t kLeastBlockRows = 128, kMostBlocks = 64;
    by_strips = norm.width > 16 * kStripColumns ||
                (norm.width >= 2 * kStripColumns && norm.rows < 2 * kLeastBlockRows);
    block_rows = std::max({kLeastBlockRows, CeilDiv(kTaskElements, norm.width),
                           CeilDiv(norm.rows, kMostBlocks)});
    blocks = CeilDiv(norm.rows, block_rows);
  }
};

template <class R>
struct RowTerms {
  Normaliser<R> normaliser;
  R mean_w;
  R mean_wh;
  R r[2];  // Two factors, since r alone can leave the range of R while dx does not.
};

// dgamma and dbeta of one vector of columns.
template <class R>
struct Columns {
  Vector<R> dgamma = Splat(R(0)), dbeta = Splat(R(0));
};
template <class R>
struct ColumnTotals {
  LaneTotals<R> dgamma, dbeta;
};

template <bool kCentre, class T, class P>
class Backward {
  using R = Real<T>;
  static constexpr int64_t lanes = kLanes<R>;
  // The first pass sums d^2 and w d; and if kCentre, d and w.
  static constexpr int kSums = kCentre ? 4 : 2;
  static constexpr int kSquares = 0, kDeviations = 1, kProducts = kSums - 1, kWeights = 2;

 public:
  Backward(const Norm& norm, const BackwardBuffers& buffers)
      : rows_(norm.rows),
        width_(norm.width),
        group_(RowsInGroup<T>(width_, 2)),
        epsilon_(norm.epsilon),
        dy_(static_cast<const T*>(buffers.dy)),
        x_(static_cast<const T*>(buffers.x)),
        gamma_(static_cast<const P*>(buffers.gamma)),
        dx_(static_cast<T*>(buffers.dx)),
        dgamma_(static_cast<P*>(buffers.dgamma)),
        dbeta_(static_cast<P*>(buffers.dbeta)),
        stream_(dx_ != dy_ && ShouldStream(dx_, rows_, width_)) {}

  static size_t ScratchBytes(const Norm& norm, const Plan& plan) {
    if (plan.by_strips) return norm.rows * sizeof(RowTerms<R>);
    return plan.blocks * BlockBytes(norm.width);
  }

  void ByBlocks(const Plan& plan, void* scratch, const RunTasks& run) const {
    const int64_t vectors = CeilDiv(width_, lanes);
    const auto totals_of = [&](int64_t block) {
      return reinterpret_cast<ColumnTotals<R>*>(static_cast<char*>(scratch) +
                                                block * BlockBytes(width_));
    };
    run(plan.blocks, [&](int64_t block) {
      ColumnTotals<R>* totals = totals_of(block);
      auto* runs = reinterpret_cast<Columns<R>*>(totals + vectors);
      std::uninitialized_default_construct_n(totals, vectors);
      std::uninitialized_default_construct_n(runs, vectors);
      Block(block * plan.block_rows, std::min(rows_, (block + 1) * plan.block_rows), runs, totals);
    });
    const int64_t task_columns = RoundUp(CeilDiv(kTaskElements, plan.blocks), lanes);
    run(CeilDiv(width_, task_columns), [&](int64_t task) {
      const int64_t begin = task * task_columns, end = std::min(width_, begin + task_columns);
      ColumnTotals<R>* totals = totals_of(0);
      for (int64_t block = 1; block < plan.blocks; ++block) {
        for (int64_t v = begin / lanes; v < CeilDiv(end, lanes); ++v) {
          totals[v].dgamma.Merge(totals_of(block)[v].dgamma);
          if constexpr (kCentre) totals[v].dbeta.Merge(totals_of(block)[v].dbeta);
        }
      }
      WriteParameters(begin, end, totals + begin / lanes);
    });
  }

  void ByStrips(void* scratch, const RunTasks& run) const {
    auto* terms = static_cast<RowTerms<R>*>(scratch);
    const int64_t task_rows = CeilDiv(kTaskElements, width_);
    run(CeilDiv(rows_, task_rows), [&](int64_t task) {
      for (int64_t row = task * task_rows; row < std::min(rows_, (task + 1) * task_rows); ++row) {
        terms[row] = Measure<false>(row, 0);
      }
    });
    const int64_t task_columns =
        RoundUp(std::max(CeilDiv(kTaskElements, rows_), width_ / 64), kStripColumns);
    run(CeilDiv(width_, task_columns), [&](int64_t task) {
      const int64_t end = std::min(width_, (task + 1) * task_columns);
      for (int64_t begin = task * task_columns; begin < end; begin += kStripColumns) {
        Strip(begin, std::min(end, begin + kStripColumns), terms);
      }
    });
  }

 private:
  static int64_t BlockBytes(int64_t width) {
    return RoundUp(CeilDiv(width, lanes) * (sizeof(ColumnTotals<R>) + sizeof(Columns<R>)), 64);
  }

  void Block(int64_t begin, int64_t end, Columns<R>* runs, ColumnTotals<R>* totals) const {
    RowTerms<R> terms[kMostRowsInGroup];
    for (int64_t first = begin; first < end; first += group_) {
      const int64_t count = std::min(group_, end - first);
      if (IsNarrow<T>(width_)) {
        MeasureNarrow(first, count, terms);
      } else {
        for (int64_t k = 0; k < count; ++k) terms[k] = Measure<true>(first + k, 0);
      }
      for (int64_t row = first; row < first + count; ++row) {
        Write<false>(row, 0, width_, terms[row - first], runs);
        if ((row + 1 - begin) % kRowsInRun == 0 || row + 1 == end) EndRun(width_, runs, totals);
      }
    }
    if (stream_) hwy::FlushStream();
  }

  void Strip(int64_t begin, int64_t end, const RowTerms<R>* terms) const {
    Columns<R> runs[kStripColumns / lanes];
    ColumnTotals<R> totals[kStripColumns / lanes];
    for (int64_t row = 0; row < rows_; ++row) {
      Write<true>(row, begin, end, terms[row], runs);
      if ((row + 1) % kRowsInRun == 0 || row + 1 == rows_) EndRun(end - begin, runs, totals);
    }
    if (stream_) hwy::FlushStream();
    WriteParameters(begin, end, totals);
  }

  template <class Extent>
  static HWY_INLINE Vector<R> Weighted(Vector<R> dy, const P* gamma, int64_t i, Extent extent) {
    return gamma ? hn::Mul(dy, Load(gamma + i, extent)) : dy;
  }

  // A function that adds a vector of a row to the first pass's sums. deviation(x, extent) is d.
  template <bool kWritesNext, class D>
  HWY_INLINE auto AdderOf(int64_t row, D deviation) const {
    const T *x = x_ + row * width_, *dy = dy_ + row * width_;
    const T* dx = stream_ ? dy : dx_ + row * width_;  // The lines of a streamed dx are not needed.
    const int64_t ahead = group_ * width_ * sizeof(T);
    const P* gamma = gamma_;
    return [=](int64_t i, auto extent, auto& runs) NORMCHECK_INLINE_LAMBDA {
      if constexpr (kWritesNext) {
        KeepAhead(x, i, ahead, extent);
        KeepAhead(dx, i, 0, extent);
      }
      const auto d = deviation(Load(x + i, extent), extent);
      const auto w = Weighted(Load(dy + i, extent), gamma, i, extent);
      runs[kSquares] = hn::MulAdd(d, d, runs[kSquares]);
      runs[kProducts] = hn::MulAdd(w, d, runs[kProducts]);
      if constexpr (kCentre) {
        runs[kDeviations] = hn::Add(runs[kDeviations], d);
        runs[kWeights] = hn::Add(runs[kWeights], w);
      }
    };
  }

  HWY_INLINE void MeasureNarrow(int64_t first, int64_t count, RowTerms<R>* terms) const {
    if constexpr (std::is_same_v<R, float>) {
      const auto as_is = [](Vector<R> x, auto) NORMCHECK_INLINE_LAMBDA { return x; };
      const NarrowRows<kCentre, kSums> rows(
          count, width_, epsilon_,
          [&](int64_t k, int64_t i, auto extent, auto& runs) NORMCHECK_INLINE_LAMBDA {
            AdderOf<true>(first + k, as_is)(i, extent, runs);
          });
      const double share = 1.0 / width_;
      float mean_w[lanes], mean_wh[lanes];
      for (int64_t k = 0; k < lanes; ++k) {
        double sum_w = 0;
        if constexpr (kCentre) sum_w = rows.sums[kWeights][k];
        mean_w[k] = static_cast<R>(sum_w * share);
        mean_wh[k] = static_cast<R>((rows.sums[kProducts][k] - rows.mean[k] * sum_w) * share *
                                    rows.slope[k]);
      }
      for (int64_t k = 0; k < count; ++k) {
        const auto normaliser = rows.NormaliserOf(k);
        // A sum of w can overflow across the lanes, where Measure has more range.
        terms[k] = HWY_LIKELY(rows.IsSettled(k) && std::isfinite(mean_w[k] + mean_wh[k]))
                       ? RowTerms<R>{normaliser, mean_w[k], mean_wh[k], {normaliser.slope, 1}}
                       : Measure<true>(first + k, rows.ShiftFor(k));
      }
    }
  }

  template <bool kWritesNext>
  HWY_NOINLINE RowTerms<R> Measure(int64_t row, R first_shift) const {
    Wide<R> sum_w = 0, sum_wd = 0;
    const auto pass = [&](Frame<R> frame) NORMCHECK_INLINE_LAMBDA {
      const auto sums =
          Sum<R, kSums>(width_, AdderOf<kWritesNext>(row, Deviation<kCentre, R>(frame)));
      sum_wd = sums[kProducts];
      if constexpr (kCentre) {
        sum_w = sums[kWeights];
        return std::array<Wide<R>, 2>{sums[kDeviations], sums[kSquares]};
      } else {
        return std::array<Wide<R>, 2>{0, sums[kSquares]};
      }
    };
    const auto moments =
        FindMoments<kCentre>(x_ + row * width_, width_, epsilon_, pass, first_shift);
    const Wide<R> slope = Normaliser<R>::Slope(moments), share = Wide<R>(1) / width_;
    RowTerms<R> terms{Normaliser<R>::Of(moments, slope),
                      static_cast<R>(sum_w * share),
                      static_cast<R>((sum_wd - moments.mean * sum_w) * share * slope),
                      {static_cast<R>(slope), moments.frame.scale}};
    if (HWY_UNLIKELY(Normaliser<R>::IsFlat(moments))) {
      terms.r[0] = static_cast<R>(1 / std::sqrt(Wide<R>(epsilon_)));
      terms.r[1] = 1;
    }
    return terms;
  }

  // Writes columns [begin, end) of a row's dx, and adds them to `runs`, which start at `begin`.
  template <bool kInStrips>
  HWY_INLINE void Write(int64_t row, int64_t begin, int64_t end, const RowTerms<R>& terms,
                        Columns<R>* runs) const {
    const T *x = x_ + row * width_, *dy = dy_ + row * width_;
    T* dx = dx_ + row * width_;
    const P* gamma = gamma_;
    const int64_t ahead = group_ * width_ * sizeof(T);
    const bool stream = stream_;
    const Normalise<kCentre, R> normalise(terms.normaliser);
    const auto mean_w = Splat(terms.mean_w), mean_wh = Splat(terms.mean_wh);
    const auto r0 = Splat(terms.r[0]), r1 = Splat(terms.r[1]);
    ForEachVector<R>(begin, end, [&](int64_t i, auto extent) NORMCHECK_INLINE_LAMBDA {
      if constexpr (kInStrips) KeepAhead(x, i, ahead, extent);
      KeepAhead(dy, i, ahead, extent);
      const auto h = normalise(Load(x + i, extent));
      const auto g = Load(dy + i, extent);
      auto w = Weighted(g, gamma, i, extent);
      if constexpr (kCentre) w = hn::Sub(w, mean_w);
      Store(hn::Mul(hn::Mul(hn::NegMulAdd(h, mean_wh, w), r0), r1), dx + i, extent, stream);
      runs->dgamma = hn::MulAdd(g, h, runs->dgamma);
      if constexpr (kCentre) runs->dbeta = hn::Add(runs->dbeta, g);
      ++runs;
    });
  }

  static HWY_INLINE void EndRun(int64_t columns, Columns<R>* runs, ColumnTotals<R>* totals) {
    for (int64_t v = 0; v < CeilDiv(columns, lanes); ++v) {
      totals[v].dgamma.Add(runs[v].dgamma);
      if constexpr (kCentre) totals[v].dbeta.Add(runs[v].dbeta);
      runs[v] = Columns<R>();
    }
  }

  void WriteParameters(int64_t begin, int64_t end, const ColumnTotals<R>* totals) const {
    ForEachVector<R>(begin, end, [&](int64_t i, auto extent) NORMCHECK_INLINE_LAMBDA {
      Store(totals->dgamma.PerLane(), dgamma_ + i, extent);
      if constexpr (kCentre) Store(totals->dbeta.PerLane(), dbeta_ + i, extent);
      ++totals;
    });
  }

  const int64_t rows_, width_, group_;
  const double epsilon_;
  const T *const dy_, *const x_;
  const P* const gamma_;
  T* const dx_;
  P *const dgamma_, *const dbeta_;
  const bool stream_;
};

}  // namespace

size_t NormBackwardScratchBytes(const Norm& norm) {
  if (norm.rows == 0 || norm.width == 0) return 0;
  size_t bytes = 0;
  WithTypesOf(norm, [&](auto centre, auto t, auto p) {
    bytes = Backward<centre, decltype(t), decltype(p)>::ScratchBytes(norm, Plan(norm));
  });
  return bytes;
}

void NormBackward(const Norm& norm, const BackwardBuffers& buffers, void* scratch,
                  const RunTasks& run) {
  if (norm.width == 0) return;
  WithTypesOf(norm, [&](auto centre, auto t, auto p) {
    if (norm.rows == 0) {
      std::memset(buffers.dgamma, 0, norm.width * sizeof(p));
      if (centre) std::memset(buffers.dbeta, 0, norm.width * sizeof(p));
      return;
    }
    const Backward<centre, decltype(t), decltype(p)> backward(norm, buffers);
    const Plan plan(norm);
    plan.by_strips ? backward.ByStrips(scratch, run) : backward.ByBlocks(plan, scratch, run);
  });
}

}  // namespace normcheck::cpu
