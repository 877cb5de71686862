// Any of the nine reductions, and both counts, in one pass over memory. Each thread tallies its
// vectors, each block merges its threads, and a second kernel merges the blocks. The grid follows
// from the count and the model of GPU, so the bits vary neither by run nor by what else is asked.

#include "cuda/launch.h"
#include "cuda/rows.h"
#include "cuda/tally.h"

namespace normcheck::cuda {

constexpr int kSummaryThreads = 256;
constexpr int kSummaryBlocksAtOnce = 4;  // On a multiprocessor.
constexpr int64_t kMostSummaryBlocks = 2048;
constexpr int64_t kLeastPerThread = 64;  // Elements, so that merging takes little of the time.
constexpr int64_t kMostPerThread = 4096;  // While blocks last, so that its sums stay accurate.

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

// Calls add(values, count) for each of this thread's vectors. All but the tensor's last are whole,
// and for those `count` is a constant.
template <class T, class Add>
NORMCHECK_DEVICE void ForEachVector(const Elements& x, Add add) {
  const Team<kVectorBytes> alone(1);
  const int64_t step = alone.InGrid() * kLanes<T>, whole = x.count - x.count % kLanes<T>;
  const auto read = [&](int64_t i, int count) {
    return BitCast<uint4>(Read<false, kLanes<T>>(x.start.As<T>() + i, count));
  };
  const auto read_whole = [&](int64_t i) { return i < whole ? read(i, kLanes<T>) : uint4{}; };
  const auto widened = [&](uint4 bits) {
    // For abs, these masks of the odd and even words clear each sign.
    const uint32_t odd = !x.abs ? ~0u : sizeof(T) == 2 ? 0x7fff7fff : 0x7fffffff;
    const uint32_t even = sizeof(T) == 8 ? ~0u : odd;
    bits = {bits.x & even, bits.y & odd, bits.z & even, bits.w & odd};
    return Widen(BitCast<Vector<T>>(bits));
  };
  int64_t i = alone.IndexInGrid() * kLanes<T>;
#pragma unroll 1
  while (i < whole) {
    constexpr int kBatch = sizeof(T) == 8 ? 2 : 3;  // On their way at once. More would spill.
    uint4 batch[kBatch];
#pragma unroll
    for (int k = 0; k < kBatch; ++k) batch[k] = read_whole(i + k * step);
#pragma unroll
    for (int k = 0; k < kBatch; ++k) {
      if (i >= whole) break;
      add(widened(batch[k]), kLanes<T>);
      i += step;
    }
  }
  if (i < x.count) {
    const int count = static_cast<int>(x.count - i);
    add(widened(read(i, count)), count);
  }
}

// Floats of up to 32 bits cannot leave the range of a double, and leave it 29 digits to spare. So
// plain sums do, about an anchor of the thread's own, which cancels by no more than its own count.
template <class T>
NORMCHECK_DEVICE Tally TallyNarrowFloats(const Elements& x, const Needs& needs) {
  Tally tally;
  float min = INFINITY, max = -INFINITY;
  double own_anchor = 0, deviations = 0, squares = 0, sizes = 0;
  int added = 0;
  ForEachVector<T>(x, [&](const Values<T>& values, int count) {
    if (added == 0) own_anchor = values[0];
    added += count;
    const auto each = [&](auto body) {
#pragma unroll
      for (int k = 0; k < kLanes<T>; ++k) {
        if (k < count) body(k);
      }
    };
    float zero = 0;  // Unless a value is not finite.
    each([&](int k) { zero = fma(values[k], 0.0f, zero); });
    if (zero != 0) each([&](int k) { tally.CountIfNotFinite(values[k]); });
    if (needs.extremes || zero != 0) {
      each([&](int k) { min = fmin(min, values[k]), max = fmax(max, values[k]); });
    }
    if (!(needs.deviations || needs.sizes || needs.product)) return;

    Array<double, kLanes<T>> wide;
    each([&](int k) { wide[k] = values[k]; });
    if (needs.sizes) each([&](int k) { sizes += fabs(wide[k]); });
    if (needs.product) {
      double product = 1;
      each([&](int k) {
        product *= wide[k];
        if (k % 4 < 3 && k < count - 1) return;
        tally.MultiplyBy(product);
        product = 1;
      });
    }
    if (needs.deviations) each([&](int k) { deviations += wide[k] -= own_anchor; });
    if (needs.squares) each([&](int k) { squares = fma(wide[k], wide[k], squares); });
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
NORMCHECK_DEVICE Tally TallyAsDoubles(const Elements& x, const Needs& needs) {
  Tallier tallier(x.Anchor(), needs);
  if constexpr (std::is_same_v<T, double>) {
    ForEachVector<double>(x, [&](const Values<double>& values, int count) {
      tallier.Add(values[0]);
      if (count > 1) tallier.Add(values[1]);
    });
  } else {
    const Team<kVectorBytes> alone(1);
#pragma unroll 1
    for (int64_t i = alone.IndexInGrid(); i < x.count; i += alone.InGrid()) tallier.Add(x[i]);
  }
  return tallier.tally;
}

struct Summarise {
  Elements x;
  Needs needs;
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
__global__ void __launch_bounds__(kSummaryThreads, kSummaryBlocksAtOnce)
    TallyKernel(const Summarise job) {
  Tally tally;
  if constexpr (std::is_same_v<T, double> || std::is_same_v<T, AnyInteger>) {
    tally = TallyAsDoubles<T>(job.x, job.needs);
  } else {
    tally = TallyNarrowFloats<T>(job.x, job.needs);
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

inline Needs NeedsOf(const SummaryBuffers& buffers) {
  const auto any = [&](auto... reductions) { return (false || ... || buffers.values[reductions]); };
  const bool squares = any(kStd, kVariance, kL2);
  return {any(kMin, kMax), squares || any(kSum, kMean), squares, any(kL1), any(kProd)};
}

inline const char* LaunchSummary(const Elements& x, const SummaryBuffers& buffers, void* scratch,
                                 void* stream) {
  if (x.count < 0) return "the count of elements must not be negative";
  if (x.dtype < DType::kFloat16 || x.dtype > DType::kUint64) return "x has an unknown dtype";
  int multiprocessors;
  NORMCHECK_TRY(DeviceAttribute(cudaDevAttrMultiProcessorCount, &multiprocessors));
  const int64_t threads = CeilDiv(x.count, kLeastPerThread);
  const int64_t whole_waves = RoundUp(CeilDiv(x.count, kSummaryThreads * kMostPerThread),
                                      kSummaryBlocksAtOnce * multiprocessors);
  const int blocks = static_cast<int>(
      std::min({CeilDiv(threads, kSummaryThreads), whole_waves, kMostSummaryBlocks}));
  Summarise job{x,
                NeedsOf(buffers),
                blocks,
                Memory<Tally>(scratch),
                x.dtype > DType::kFloat32,
                {},
                Memory<int64_t>(buffers.nan_count),
                Memory<int64_t>(buffers.inf_count)};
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
