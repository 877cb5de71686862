// The order in which the norm kernels visit their rows.
//
// A row is measured as it comes from memory, and its output is written later, from cache. One
// loop does both, for two different rows, so that memory is read and written at an even pace.
#pragma once

#include <utility>

#include "cpu/kernels.h"
#include "cpu/narrow_rows.h"

namespace normcheck::cpu {

// Work of about this many elements is worth waking a thread for.
constexpr int64_t kTaskElements = 1 << 15;

// How far a loop prefetches into L1: enough for the latency of memory, and little enough to fit.
constexpr int64_t kAheadBytes = 1536;
constexpr int64_t kFarAheadBytes = 8192;  // Into L2.

// Fetches an input in two steps: far ahead into L2, then into L1. A line that comes from memory
// straight into L1 holds one of its few miss buffers for long, and a wide row needs those buffers
// for gamma and for the row before, which come from L2. Skylake is faster with one step.
template <class T, class Extent>
HWY_INLINE void FetchInput(const T* row, int64_t i, Extent extent, int64_t ahead = kAheadBytes,
                           int64_t far_ahead = kFarAheadBytes) {
  if constexpr (!kIsSkylakeServer) KeepAhead<1, 2>(row, i, far_ahead, extent);
  KeepAhead(row, i, ahead, extent);
}

// A `Pass` says what is measured of a row of its `x`:
//   kSums, Terms               how many sums it takes, and what it makes of them
//   AdderOf(start, deviation)  the body of a Sum over the row at that element; deviation gives d
//   TermsOf(moments, sums)     the terms of a row
//   TermsOf(narrow, terms)     those of a group of narrow rows
//   AreSound(terms)            false if such a row must be measured again, alone
template <bool kCentre, class Pass>
class Pipeline {
  using R = typename Pass::R;
  using Terms = typename Pass::Terms;
  static constexpr int kSums = Pass::kSums;
  using Sums = std::array<Wide<R>, kSums>;

 public:
  Pipeline(const Norm& norm, const Pass& pass)
      : width_(norm.width), epsilon_(norm.epsilon), pass_(pass) {}

  // A row has the same terms here as in Run, unless it is narrow.
  HWY_NOINLINE Terms Measure(int64_t row, R first_shift = 0) const {
    return Settle(row, SumsOf(row, {1, first_shift}), first_shift);
  }

  // Takes rows [begin, end). writer_of(row, terms, scaled) gives a function of an index and an
  // extent, which writes a vector. written(row) follows each row, in order. The few rows whose
  // terms are scaled are written apart, which spares the main loop two of AVX2's 16 registers.
  template <class WriterOf, class Written>
  HWY_INLINE void Run(int64_t begin, int64_t end, WriterOf writer_of, Written written) const {
    const auto write = [&](int64_t row, const Terms& terms) __attribute__((noinline)) {
      ForEachVector<R>(0, width_, writer_of(row, terms, std::true_type()));
      written(row);
    };
    // The body of a Sum over `row` that also writes the row `due`.
    const auto both = [&](int64_t row, int64_t due, const Terms& terms) NORMCHECK_INLINE_LAMBDA {
      return [add = pass_.AdderOf(row * width_, AsIs()),
              write = writer_of(due, terms, std::false_type())](
                 int64_t i, auto extent, auto& runs) NORMCHECK_INLINE_LAMBDA {
        add(i, extent, runs);
        write(i, extent);
      };
    };
    if constexpr (std::is_same_v<R, float>) {
      if (width_ <= kMostNarrowWidth) return RunNarrow(begin, end, both, write, written);
    }
    Terms terms = Measure(begin);
    for (int64_t row = begin + 1; row < end; ++row) {
      if (HWY_UNLIKELY(terms.IsScaled())) {
        write(row - 1, terms);
        terms = Measure(row);
        continue;
      }
      const Sums sums = Sum<R, kSums>(width_, both(row, row - 1, terms));
      written(row - 1);
      terms = Settle(row, sums, 0);
    }
    write(end - 1, terms);
  }

 private:
  // Rows go in groups, and each is written while its like in the next group is measured.
  template <class Both, class Write, class Written>
  HWY_INLINE void RunNarrow(int64_t begin, int64_t end, Both both, Write write,
                            Written written) const {
    using Group = NarrowRows<kCentre, kSums>;
    constexpr int64_t kRows = Group::kRows;
    const double share = 1.0 / width_;
    Terms terms[kRows];
    for (int64_t first = begin; first < end; first += kRows) {
      const int64_t count = std::min(kRows, end - first);
      const Group group(count, share, epsilon_, [&](int64_t k) NORMCHECK_INLINE_LAMBDA {
        const int64_t row = first + k;
        if (HWY_UNLIKELY(first == begin || terms[k].IsScaled())) {
          if (first > begin) write(row - kRows, terms[k]);
          return SumInLanes<kSums>(width_, pass_.AdderOf(row * width_, AsIs()));
        }
        const auto sums = SumInLanes<kSums>(width_, both(row, row - kRows, terms[k]));
        written(row - kRows);
        return sums;
      });
      // A short last group leaves rows of the one before unwritten.
      for (int64_t k = count; k < kRows && first > begin; ++k) write(first + k - kRows, terms[k]);
      pass_.TermsOf(group, terms);
      for (int64_t k = 0; k < count; ++k) {
        if (HWY_LIKELY(group.IsSettled(k) && Pass::AreSound(terms[k]))) continue;
        terms[k] = Measure(first + k, group.ShiftFor(k));
      }
    }
    const int64_t last = end - 1 - (end - 1 - begin) % kRows;
    for (int64_t row = last; row < end; ++row) write(row, terms[row - last]);
  }

  HWY_NOINLINE Sums SumsOf(int64_t row, Frame<R> frame) const {
    return Sum<R, kSums>(width_, pass_.AdderOf(row * width_, Deviation<kCentre, R>(frame)));
  }

  // `sums` come from a first pass with this shift and no scale. Most rows need no other.
  HWY_INLINE Terms Settle(int64_t row, Sums sums, R first_shift) const {
    bool is_first = true;
    const auto pass = [&](Frame<R> frame) NORMCHECK_INLINE_LAMBDA {
      if (!std::exchange(is_first, false)) sums = SumsOf(row, frame);
      return std::array<Wide<R>, 2>{kCentre ? sums[kCentre] : 0, sums[0]};
    };
    const auto moments =
        FindMoments<kCentre>(pass_.x + row * width_, width_, epsilon_, pass, first_shift);
    return pass_.TermsOf(moments, sums);
  }

  const int64_t width_;
  const double epsilon_;
  const Pass pass_;
};

}  // namespace normcheck::cpu
