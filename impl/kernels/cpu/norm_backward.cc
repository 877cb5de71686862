// LayerNorm and RMSNorm backward. With w = dy * gamma and r = 1 / sqrt(variance + epsilon):
//
//   dx = r (w - mean(w) - h mean(w h))      dgamma = sum(dy h)      dbeta = sum(dy)
//
// One pass over a row finds its moments and both means of w; nothing is saved from forward.
// A second pass writes dx and adds the row to dgamma and dbeta. Tall inputs are cut into blocks
// of rows, each with its own totals. Wide ones are cut into strips of columns, which need none.

#include <cstring>
#include <memory>

#include "cpu/gradient_terms.h"
#include "cpu/strips.h"

namespace normcheck::cpu {
namespace {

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

 public:
  Backward(const Norm& norm, const BackwardBuffers& buffers)
      : rows_(norm.rows),
        width_(norm.width),
        dy_(static_cast<const T*>(buffers.dy)),
        x_(static_cast<const T*>(buffers.x)),
        gamma_(Parameter<P>::OrOnes(buffers.gamma)),
        dx_(static_cast<T*>(buffers.dx)),
        dgamma_(static_cast<P*>(buffers.dgamma)),
        dbeta_(static_cast<P*>(buffers.dbeta)),
        stream_(dx_ != dy_ && ShouldStream(dx_, rows_, width_)),
        pipeline_(norm, {x_, dy_, gamma_, Wide<R>(1) / width_, norm.epsilon}) {}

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
      const int64_t begin = block * plan.block_rows;
      const Sink sink{runs, totals, begin, std::min(rows_, begin + plan.block_rows), width_};
      WithStreaming(stream_, [&](auto stream) { Block<stream>(sink); });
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
    const Strips<T> strips(rows_, width_);
    strips.Run(pipeline_, terms, stream_, run, [&](int64_t begin, int64_t end, auto stream) {
      Strip<stream>(strips, begin, end, terms);
    });
  }

 private:
  static int64_t BlockBytes(int64_t width) {
    return RoundUp(CeilDiv(width, lanes) * (sizeof(ColumnTotals<R>) + sizeof(Columns<R>)), 64);
  }

  // Where the rows of a block or a strip, from the row `begin` on, are added up.
  struct Sink {
    Columns<R>* runs;
    ColumnTotals<R>* totals;
    int64_t begin, end, columns;

    HWY_INLINE void After(int64_t row) const {
      if ((row + 1 - begin) % kRowsInRun != 0 && row + 1 != end) return;
      for (int64_t v = 0; v < CeilDiv(columns, lanes); ++v) {
        totals[v].dgamma.Add(runs[v].dgamma);
        if constexpr (kCentre) totals[v].dbeta.Add(runs[v].dbeta);
        runs[v] = Columns<R>();
      }
    }
  };

  template <bool kStream>
  void Block(const Sink& sink) const {
    pipeline_.Run(
        sink.begin, sink.end,
        [&](int64_t row, const RowTerms<R>& terms, auto scaled) NORMCHECK_INLINE_LAMBDA {
          return WriterOf<kStream, scaled>(row, 0, terms, sink.runs, kAheadBytes);
        },
        [&](int64_t row) NORMCHECK_INLINE_LAMBDA { sink.After(row); });
  }

  template <bool kStream>
  void Strip(const Strips<T>& strips, int64_t begin, int64_t end, const RowTerms<R>* terms) const {
    Columns<R> runs[kStripColumns / lanes];
    ColumnTotals<R> totals[kStripColumns / lanes];
    const Sink sink{runs, totals, 0, rows_, end - begin};
    for (int64_t row = 0; row < rows_; ++row) {
      const T *x = x_ + row * width_ + begin, *dy = dy_ + row * width_ + begin;
      const int64_t ahead = strips.Ahead(row, 1), far_ahead = strips.Ahead(row, 2);
      const auto write = WriterOf<kStream, true>(row, begin, terms[row], runs, ahead);
      ForEachVector<R>(0, end - begin, [&](int64_t i, auto extent) NORMCHECK_INLINE_LAMBDA {
        FetchInput(x, i, extent, ahead, far_ahead);
        FetchInput(dy, i, extent, ahead, far_ahead);
        write(i, extent);
      });
      sink.After(row);
    }
    WriteParameters(begin, end, totals);
  }

  // A function that writes a vector of a row's dx and adds it to `runs`. Its index and the runs
  // count from the column `begin`. It prefetches so many bytes `ahead` in dx.
  template <bool kStream, bool kScaled>
  HWY_INLINE auto WriterOf(int64_t row, int64_t begin, const RowTerms<R>& terms, Columns<R>* runs,
                           int64_t ahead) const {
    const int64_t start = row * width_ + begin;
    const T *x = x_ + start, *dy = dy_ + start;
    T* dx = dx_ + start;
    const auto gamma = gamma_.From(begin);
    const Normalise<kCentre, R, kScaled> normalise(terms.normaliser);
    const auto mean_w = Splat(terms.mean_w), mean_wh = Splat(terms.mean_wh);
    const auto r0 = Splat(terms.r[0]), r1 = Splat(terms.r[1]);
    return [=](int64_t i, auto extent) NORMCHECK_INLINE_LAMBDA {
      if constexpr (!kStream) KeepAhead(dx, i, ahead, extent);
      const auto h = normalise(Load(x + i, extent));
      const auto g = Load(dy + i, extent);
      auto w = hn::Mul(g, Load(gamma.At(i, extent), extent));
      if constexpr (kCentre) w = hn::Sub(w, mean_w);
      const auto unscaled = hn::Mul(hn::NegMulAdd(h, mean_wh, w), r0);
      Store(kScaled ? hn::Mul(unscaled, r1) : unscaled, dx + i, extent, kStream);
      // runs[i / lanes], but the compiler cannot know that the division is exact.
      auto& run = *reinterpret_cast<Columns<R>*>(reinterpret_cast<R*>(runs) + 2 * i);
      run.dgamma = hn::MulAdd(g, h, run.dgamma);
      if constexpr (kCentre) run.dbeta = hn::Add(run.dbeta, g);
    };
  }

  void WriteParameters(int64_t begin, int64_t end, const ColumnTotals<R>* totals) const {
    ForEachVector<R>(begin, end, [&](int64_t i, auto extent) NORMCHECK_INLINE_LAMBDA {
      Store(totals->dgamma.PerLane(), dgamma_ + i, extent);
      if constexpr (kCentre) Store(totals->dbeta.PerLane(), dbeta_ + i, extent);
      ++totals;
    });
  }

  const int64_t rows_, width_;
  const T *const dy_, *const x_;
  const Parameter<P> gamma_;
  T* const dx_;
  P *const dgamma_, *const dbeta_;
  const bool stream_;
  const Pipeline<kCentre, GradientPass<kCentre, T, P>> pipeline_;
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
