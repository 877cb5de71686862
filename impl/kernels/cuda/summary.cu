// All nine reductions and both counts in one pass over memory. Each thread tallies its vectors,
// each block merges its threads, and a second kernel merges the blocks. The grid follows from the
// count alone, so the bits are the same on every run.

#include "cuda/launch.h"
#include "cuda/rows.h"
#include "cuda/tally.h"

namespace normcheck::cuda {

constexpr int kSummaryThreads = 256;
constexpr int64_t kMostSummaryBlocks = 2048;
constexpr int64_t kLeastPerThread = 64;  // Elements, so that merging takes little of the time.

// Stands for every integer dtype and bool, which share one kernel.
struct AnyInteger {};

struct Elements {
  Memory<const uint8_t> start;
  DType dtype;
  int64_t count;
  bool abs;

  NORMCHECK_DEVICE double operator[](int64_t i) const {
    const double x = Signed(i);
    return abs ? fabs(x) : x;
  }

  NORMCHECK_DEVICE double Anchor() const { return count ? (*this)[0] : 0; }

 private:
  template <class T>
  NORMCHECK_DEVICE double At(int64_t i) const {
    if constexpr (std::is_arithmetic_v<T>) {
      return static_cast<double>((start.As<T>() + i).Load());
    } else {
      return Widen(Read<false, 2>(start.As<T>() + i, 1))[0];
    }
  }

  NORMCHECK_DEVICE double Signed(int64_t i) const {
    switch (dtype) {
      case DType::kFloat16: return At<__half>(i);
      case DType::kBfloat16: return At<__nv_bfloat16>(i);
      case DType::kFloat32: return At<float>(i);
      case DType::kFloat64: return At<double>(i);
      case DType::kBool: return At<uint8_t>(i) != 0;  // Any non-zero byte is true.
      case DType::kInt8: return At<int8_t>(i);
      case DType::kInt16: return At<int16_t>(i);
      case DType::kInt32: return At<int32_t>(i);
      case DType::kInt64: return At<int64_t>(i);
      case DType::kUint8: return At<uint8_t>(i);
      case DType::kUint16: return At<uint16_t>(i);
      case DType::kUint32: return At<uint32_t>(i);
      default: return At<uint64_t>(i);
    }
  }
};

// Calls add(values, count) for each of this thread's vectors.
template <class T, class Add>
NORMCHECK_DEVICE void ForEachVector(const Elements& x, Add add) {
  const Team<kVectorBytes> alone(1);
  const int64_t step = alone.InGrid() * kLanes<T>;
  const auto read = [&](int64_t i) {
    if (i >= x.count) return Vector<T>{};
    return Read<false, kLanes<T>>(x.start.As<T>() + i, StreamedSlot<T>(i, x.count).count);
  };
  int64_t i = alone.IndexInGrid() * kLanes<T>;
  // Two vectors are on their way while a third is added.
  Vector<T> next = read(i), after_next = read(i + step);
#pragma unroll 1
  for (; i < x.count; i += step) {
    Values<T> values = Widen(next);
    next = after_next;
    after_next = read(i + 2 * step);
#pragma unroll
    for (int k = 0; k < kLanes<T>; ++k) values[k] = x.abs ? fabs(values[k]) : values[k];
    add(values, StreamedSlot<T>(i, x.count).count);
  }
}

// Floats of up to 32 bits cannot leave the range of a double, and leave it 29 digits to spare. So
// plain sums do, about an anchor of the thread's own, which cancels by no more than its own count.
template <class T>
NORMCHECK_DEVICE Tally TallyNarrowFloats(const Elements& x) {
  Tally tally;
  float min = INFINITY, max = -INFINITY;
  double own_anchor = 0, deviations = 0, squares = 0, sizes = 0;
  int64_t added = 0;
  ForEachVector<T>(x, [&](const Values<T>& values, int count) {
    if (added == 0) own_anchor = values[0];
    added += count;
    double product = 1;
#pragma unroll
    for (int k = 0; k < kLanes<T>; ++k) {
      if (k < count) {
        const double value = values[k], d = value - own_anchor;
        min = fmin(min, values[k]);
        max = fmax(max, values[k]);
        deviations += d;
        squares = fma(d, d, squares);
        sizes += fabs(value);
        product *= value;
      }
      if (k % 4 == 3) {
        tally.MultiplyBy(product);
        product = 1;
      }
    }
    if (sizes < INFINITY) return;
#pragma unroll
    for (int k = 0; k < kLanes<T>; ++k) tally.CountIfNotFinite(values[k]);
  });
  const DoubleDouble gap = DoubleDouble::Sum(own_anchor, -x.Anchor()), own{deviations};
  tally.unit = 0;
  tally.deviations = (own + DoubleDouble{static_cast<double>(added)} * gap).Normalised();
  tally.squares = DoubleDouble{squares} + gap * (own + tally.deviations).Normalised();
  tally.sizes = {sizes};
  tally.min = min;
  tally.max = max;
  return tally;
}

template <class T>
NORMCHECK_DEVICE Tally TallyAsDoubles(const Elements& x) {
  const double anchor = x.Anchor();
  Tally tally;
  tally.RaiseUnit(ClampedExponent(fabs(anchor), Tally::kExponentLimit));
  if constexpr (std::is_same_v<T, double>) {
    ForEachVector<double>(x, [&](const Values<double>& values, int count) {
      tally.Add(values[0], anchor);
      if (count > 1) tally.Add(values[1], anchor);
    });
  } else {
    const Team<kVectorBytes> alone(1);
#pragma unroll 1
    for (int64_t i = alone.IndexInGrid(); i < x.count; i += alone.InGrid()) tally.Add(x[i], anchor);
  }
  return tally;
}

struct Summarise {
  Elements x;
  int blocks;
  Memory<Tally> tallies;  // One for each block.
  bool as_doubles;
  Memory<float> values[kReductionCount];
  Memory<int64_t> nan_count, inf_count;
};

NORMCHECK_DEVICE Tally MergedOverBlock(const Tally& own) {
  Team<sizeof(Tally)> block(blockDim.x);
  return block.Reduce(own, [](const Tally& a, const Tally& b) { return Tally::Merged(a, b); });
}

template <class T>
__global__ void __launch_bounds__(kSummaryThreads) TallyKernel(const Summarise job) {
  Tally tally;
  if constexpr (std::is_same_v<T, double> || std::is_same_v<T, AnyInteger>) {
    tally = TallyAsDoubles<T>(job.x);
  } else {
    tally = TallyNarrowFloats<T>(job.x);
  }
  tally = MergedOverBlock(tally);
  if (threadIdx.x == 0) (job.tallies + blockIdx.x).Store(tally);
}

__global__ void __launch_bounds__(kSummaryThreads) SummariseKernel(const Summarise job) {
  Tally tally;
#pragma unroll 1
  for (int k = threadIdx.x; k < job.blocks; k += blockDim.x) {
    tally = Tally::Merged(tally, (job.tallies + k).Load());
  }
  tally = MergedOverBlock(tally);
  if (threadIdx.x != 0) return;
  const auto values = tally.Summarise(job.x.count, job.x.Anchor());
#pragma unroll
  for (int k = 0; k < kReductionCount; ++k) {
    if (!job.values[k]) continue;
    if (job.as_doubles) {
      job.values[k].As<double>().Store(values[k]);
    } else {
      job.values[k].Store(static_cast<float>(values[k]));
    }
  }
  if (job.nan_count) job.nan_count.Store(tally.nans);
  if (job.inf_count) job.inf_count.Store(tally.infinities);
}

inline const char* LaunchSummary(const Elements& x, const SummaryBuffers& buffers, void* scratch,
                                 void* stream) {
  if (x.count < 0) return "the count of elements must not be negative";
  if (x.dtype < DType::kFloat16 || x.dtype > DType::kUint64) return "x has an unknown dtype";
  const int64_t threads = CeilDiv(x.count, kLeastPerThread);
  const int blocks =
      static_cast<int>(std::min(CeilDiv(threads, kSummaryThreads), kMostSummaryBlocks));
  Summarise job{x,  blocks, Memory<Tally>(scratch), x.dtype > DType::kFloat32,
                {}, Memory<int64_t>(buffers.nan_count), Memory<int64_t>(buffers.inf_count)};
  for (int k = 0; k < kReductionCount; ++k) job.values[k] = Memory<float>(buffers.values[k]);

  const auto grid = [](int count, int64_t threads_wanted) {
    const int size = std::min(TeamSize(threads_wanted), kSummaryThreads);
    return Grid{count, size, TeamBytes(sizeof(Tally))};
  };
  const auto tally = [&](auto t) {
    return Launch(TallyKernel<decltype(t)>, grid(blocks, threads), stream, job);
  };
  if (blocks > 0) {
    NORMCHECK_TRY(x.dtype > DType::kFloat64 ? tally(AnyInteger()) : WithFloatType(x.dtype, tally));
  }
  return Launch(SummariseKernel, grid(1, blocks), stream, job);
}

}  // namespace normcheck::cuda

int64_t normcheck::normcheck_cuda_summary_scratch() {
  return cuda::kMostSummaryBlocks * sizeof(cuda::Tally);
}

const char* normcheck::normcheck_cuda_summary(const void* x, DType dtype, int64_t count, bool abs,
                                              const SummaryBuffers* buffers, void* scratch,
                                              void* stream) {
  const cuda::Elements elements{cuda::Memory<const uint8_t>(x), dtype, count, abs};
  return cuda::LaunchSummary(elements, *buffers, scratch, stream);
}
