// All nine reductions in one pass over memory. The input goes by in blocks that fit the L1
// cache. Each wanted reduction has a short loop over the block, and a Tally merges the blocks in
// a type wide enough that nothing overflows. Non-finite values are counted only in blocks where
// a loop has met one.

#include <vector>

#include "cpu/kernels.h"
#include "cpu/moments.h"
#include "cpu/tally.h"

namespace normcheck::cpu {
namespace {

constexpr int64_t kBlockBytes = 16384;
constexpr int64_t kLeastTaskElements = 1 << 16;
constexpr int64_t kMostTasks = 64;  // Bounds the extra memory: one Tally each.

// A lone loop is bound by memory. Zen 2 serves a block's four pages faster in turn than in order;
// Zen 5 is a quarter slower that way.
#ifdef __znver2__
constexpr bool kPagesInTurn = true;
#else
constexpr bool kPagesInTurn = false;
#endif

// Zen 3 is faster in turn only beyond its L3 cache, and in a light loop on unconverted values.
#if defined(__znver3__) && !defined(__AVX512F__)  // An older GCC takes Zen 4 for Zen 3.
constexpr int64_t kLeastInTurnBytes = 32 << 20;
#else
constexpr int64_t kLeastInTurnBytes = INT64_MAX;
#endif

// An input this large would only flush the caches, the caller's own data included, so a lone loop
// reads it non-temporally. That is limited to the newer AMD cores, where it costs no bandwidth.
#if defined(__SSE4A__) && defined(__AVX512F__)
constexpr int64_t kLeastUncachedBytes = 32 << 20;
#else
constexpr int64_t kLeastUncachedBytes = INT64_MAX;
#endif

// Zen 4, which lacks Zen 5's VP2INTERSECT, feeds a lone loop fastest when it is left to itself.
#if defined(__SSE4A__) && defined(__AVX512F__) && !defined(__AVX512VP2INTERSECT__)
constexpr bool kHardwareKeepsUp = true;
#else
constexpr bool kHardwareKeepsUp = false;
#endif

// How a lone loop prefetches the next block.
enum class Fetch { kNot, kCached, kUncached, kInTurn };

template <class T, class R>
constexpr Fetch FetchFor(int64_t count, Reduction wanted) {
  // A converted block is reduced from a buffer, and memory would be idle meanwhile.
  if (kHardwareKeepsUp && std::is_same_v<T, R>) return Fetch::kNot;
  const int64_t bytes = count * sizeof(T);
  const bool is_light = wanted != kStd && wanted != kVariance && wanted != kProd;
  if (bytes >= kLeastInTurnBytes && is_light && std::is_same_v<T, R>) return Fetch::kInTurn;
  return bytes >= kLeastUncachedBytes ? Fetch::kUncached : Fetch::kCached;
}

template <class R>
class Block {
  using Bits = hwy::MakeSigned<R>;
  static constexpr int64_t lanes = kLanes<R>;

 public:
  static constexpr int64_t kElements = kBlockBytes / sizeof(R);

  // `next` is the memory of the following block.
  Block(const R* x, int64_t count, bool abs, const void* next, Fetch fetch)
      : x_(x), count_(count), dropped_bits_(Splat(abs ? R(-0.0) : R(0))),
        next_(static_cast<const R*>(next)), fetch_(fetch) {
    tally_.count = count;
  }

  // `shift` carries a guess of the mean from block to block.
  Tally<R> Reduce(Reduction wanted, R& shift) {
    bool finite = true;
    switch (wanted) {
      case kMin: finite = Extremes<true, false>(); break;
      case kMax: finite = Extremes<false, true>(); break;
      case kMean: case kSum: case kL1: finite = Sums<false>(); break;
      case kStd: case kVariance: finite = Spread<true>(shift); break;
      case kL2: finite = Spread<false>(shift); break;
      case kProd: finite = Product(); break;
      default:
        // Each of the four loops prefetches a quarter of the next block, so memory is never idle.
        shares_prefetching_ = true;
        Extremes<true, true>();
        prefetched_ += kBlockBytes / 4;
        Sums<true>();
        prefetched_ += kBlockBytes / 4;
        Spread<true>(shift);
        prefetched_ += kBlockBytes / 4;
        finite = Product();
    }
    if (!finite) CountNonFinite();
    return tally_;
  }

 private:
  template <class Extent>
  HWY_INLINE Vector<R> At(int64_t i, Extent extent) const {
    return hn::AndNot(dropped_bits_, Load(x_ + i, extent));
  }

  // The constants take out of the loops each branch that FetchFor never picks on this CPU.
  template <class Extent>
  HWY_INLINE void Prefetch(int64_t i, Extent extent) const {
    if (shares_prefetching_) {
      KeepAhead<4, 2>(next_, i, prefetched_, extent);  // Into L2: the block in hand needs L1.
    } else if (kPagesInTurn || (kLeastInTurnBytes < INT64_MAX && fetch_ == Fetch::kInTurn)) {
      const uint64_t line = i * sizeof(R) / 64;
      KeepAhead<1, 2>(next_, 0, line % 4 * (kBlockBytes / 4) + line / 4 * 64, extent);
    } else if (kLeastUncachedBytes < INT64_MAX && fetch_ == Fetch::kUncached) {
      KeepAhead<1, 0>(next_, i, 0, extent);
    } else if (!kHardwareKeepsUp || fetch_ == Fetch::kCached) {
      KeepAhead(next_, i, 0, extent);
    }
  }

  // Calls body(chain, vector) for each vector, with chain 0 to 3 as a constant. Lanes past the
  // end hold `padding`.
  template <class Body>
  HWY_INLINE void InFourChains(int64_t begin, int64_t end, Vector<R> padding, Body body) const {
    int64_t i = begin;
    for (; i + 4 * lanes <= end; i += 4 * lanes) {
      Prefetch(i, FirstOfPair());
      Prefetch(i + 2 * lanes, FirstOfPair());
      body(0, At(i, Whole()));
      body(1, At(i + lanes, Whole()));
      body(2, At(i + 2 * lanes, Whole()));
      body(3, At(i + 3 * lanes, Whole()));
    }
    ForEachVector<R>(i, end, [&](int64_t j, auto extent) NORMCHECK_INLINE_LAMBDA {
      body(0, WithPadding(At(j, extent), padding, extent));
    });
  }

  // Each loop returns false if the block may hold a non-finite value that changes its result.

  template <bool kLeast, bool kGreatest>
  bool Extremes() {
    const Tag<R> d;
    const auto first = hn::AndNot(dropped_bits_, Splat(x_[0]));
    Vector<R> low[2] = {first, first}, high[2] = {first, first};
    auto nans = hn::IsNaN(first);
    InFourChains(0, count_, first, [&](int chain, Vector<R> v) NORMCHECK_INLINE_LAMBDA {
      if constexpr (kLeast) low[chain % 2] = hn::Min(low[chain % 2], v);
      if constexpr (kGreatest) high[chain % 2] = hn::Max(high[chain % 2], v);
      // Whether Min and Max keep a NaN depends on the instruction set. In a summary, the
      // product finds it.
      if constexpr (kLeast != kGreatest) nans = hn::Or(nans, hn::IsNaN(v));
    });
    tally_.min = hn::ReduceMin(d, hn::Min(low[0], low[1]));
    tally_.max = hn::ReduceMax(d, hn::Max(high[0], high[1]));
    return hn::AllFalse(d, nans);
  }

  template <bool kBoth>
  bool Sums() {
    constexpr int kSums = kBoth ? 2 : 1;
    const auto sums =
        Sum<R, kSums>(count_, [&](int64_t i, auto extent, auto& runs) NORMCHECK_INLINE_LAMBDA {
          Prefetch(i, extent);
          const auto v = At(i, extent);
          runs[0] = hn::Add(runs[0], v);
          if constexpr (kBoth) runs[1] = hn::Add(runs[1], hn::Abs(v));
        });
    tally_.sum = sums[0];
    tally_.l1 = sums[kSums - 1];
    if (std::isfinite(tally_.sum)) {
      // If only l1 overflows a run, it overflows R too, but two-sum has made it NaN.
      if (!std::isfinite(tally_.l1)) tally_.l1 = Tally<R>::kInfinity;
      return true;
    }
    CountNonFinite();
    if (tally_.nans + tally_.plus_infinities + tally_.minus_infinities == 0) SumsOfHugeValues();
    return true;
  }

  HWY_NOINLINE void SumsOfHugeValues() {
    constexpr R kShrink = R(1) / (2 * kElements);
    const auto sums = Sum<R, 2>(count_, [&](int64_t i, auto extent, auto& runs) {
      const auto v = hn::Mul(At(i, extent), Splat(kShrink));
      runs[0] = hn::Add(runs[0], v);
      runs[1] = hn::Add(runs[1], hn::Abs(v));
    });
    tally_.sum = sums[0] / kShrink;
    tally_.l1 = sums[1] / kShrink;
  }

  template <bool kCentre>
  bool Spread(R& shift) {
    const auto load = [&](int64_t i, auto extent) NORMCHECK_INLINE_LAMBDA {
      Prefetch(i, extent);
      return At(i, extent);
    };
    const auto pass = [&](Frame<R> frame) NORMCHECK_INLINE_LAMBDA {
      return SumDeviations<kCentre>(count_, frame, load);
    };
    const auto moments = FindMoments<kCentre>(x_, count_, 0.0, pass, shift);
    const Wide<R> unit = Wide<R>(1) / moments.frame.scale;
    tally_.anchor = moments.frame.shift * unit;
    tally_.offset = moments.mean * unit;
    tally_.deviations = moments.variance * count_ * unit * unit;
    shift = moments.frame.scale == 1 ? moments.frame.shift : 0;
    return std::isfinite(moments.variance);
  }

  // Multiplies the signed fractions, which lie in [1, 2), and adds the exponents as integers.
  bool Product() {
    const Tag<R> d;
    const Tag<Bits> di;
    constexpr int kDigits = hwy::MantissaBits<R>();
    constexpr Bits kBias = std::numeric_limits<R>::max_exponent - 1;
    constexpr Bits kExponentBits = hwy::ExponentMask<R>();
    const auto one = Splat(R(1)), exponent_bits = hn::BitCast(d, hn::Set(di, kExponentBits));
    auto exponents = hn::Zero(di), least = hn::Set(di, kExponentBits), greatest = hn::Zero(di);
    int64_t terms = 0;
    const auto fraction_of = [&](Vector<R> v) NORMCHECK_INLINE_LAMBDA {
      const auto size = hn::BitCast(di, hn::Abs(v));
      exponents = hn::Add(exponents, hn::ShiftRight<kDigits>(size));
      least = hn::Min(least, size);
      greatest = hn::Max(greatest, size);
      terms += lanes;
      return hn::Or(hn::AndNot(exponent_bits, v), one);
    };
    auto product = one;
    constexpr int64_t kRun = 4 * 120 * lanes;  // Each chain stays below 2^124.
    for (int64_t begin = 0; begin < count_; begin += kRun) {
      Vector<R> chains[4] = {product, one, one, one};
      InFourChains(begin, std::min(count_, begin + kRun), one,
                   [&](int chain, Vector<R> v) NORMCHECK_INLINE_LAMBDA {
                     chains[chain] = hn::Mul(chains[chain], fraction_of(v));
                   });
      product = fraction_of(hn::Mul(hn::Mul(fraction_of(chains[0]), fraction_of(chains[1])),
                                    hn::Mul(fraction_of(chains[2]), fraction_of(chains[3]))));
    }
    R fractions[lanes];
    hn::StoreU(product, d, fractions);
    for (const R fraction : fractions) tally_.fraction *= fraction;
    tally_.exponent = hn::ReduceSum(di, exponents) - terms * kBias;

    const Bits smallest = hn::ReduceMin(di, least);
    const bool finite = hn::ReduceMax(di, greatest) < kExponentBits;
    tally_.has_zero = smallest == 0;
    if (finite && smallest > 0 && smallest >> kDigits == 0) ProductWithSubnormals();
    return finite;
  }

  HWY_NOINLINE void ProductWithSubnormals() {
    const Wide<R> sign = tally_.fraction;
    tally_.fraction = 1;
    tally_.exponent = 0;
    for (int64_t i = 0; i < count_; ++i) tally_.MultiplyBy(x_[i]);
    tally_.fraction = std::copysign(tally_.fraction, sign);
  }

  HWY_NOINLINE void CountNonFinite() {
    const Tag<R> d;
    const auto infinity = Splat(Tally<R>::kInfinity);
    tally_.nans = tally_.plus_infinities = tally_.minus_infinities = 0;
    ForEachVector<R>(0, count_, [&](int64_t i, auto extent) NORMCHECK_INLINE_LAMBDA {
      const auto v = At(i, extent);
      tally_.nans += hn::CountTrue(d, hn::IsNaN(v));
      tally_.plus_infinities += hn::CountTrue(d, hn::Eq(v, infinity));
      tally_.minus_infinities += hn::CountTrue(d, hn::Eq(v, hn::Neg(infinity)));
    });
  }

  const R* const x_;
  const int64_t count_;
  const Vector<R> dropped_bits_;  // The sign bit, for reductions of absolute values.
  const R* const next_;
  const Fetch fetch_;
  int64_t prefetched_ = 0;
  bool shares_prefetching_ = false;
  Tally<R> tally_;
};

// `x` as values of type R, converted into `buffer` if need be.
template <class R, class T>
const R* Widened(const T* x, int64_t count, R* buffer) {
  if constexpr (std::is_same_v<T, R>) {
    return x;
  } else if constexpr (std::is_same_v<T, bool>) {
    // A tensor made from raw bytes can hold any non-zero byte for true.
    const auto* bytes = reinterpret_cast<const uint8_t*>(x);
    for (int64_t i = 0; i < count; ++i) buffer[i] = int32_t{bytes[i] != 0};
  } else if constexpr (std::is_integral_v<T>) {
    for (int64_t i = 0; i < count; ++i) buffer[i] = static_cast<R>(x[i]);
  } else {
    ForEachVector<R>(0, count, [&](int64_t i, auto extent) NORMCHECK_INLINE_LAMBDA {
      Store(Load(x + i, extent), buffer + i, extent);
    });
  }
  return buffer;
}

template <class T>
Summary ReduceAs(const void* data, int64_t count, bool abs, Reduction wanted, const RunTasks& run) {
  using R = std::conditional_t<std::is_integral_v<T>, double, Real<T>>;
  constexpr int64_t kBlock = Block<R>::kElements;
  const T* x = static_cast<const T*>(data);
  const int64_t task_size =
      RoundUp(std::max(kLeastTaskElements, CeilDiv(count, kMostTasks)), kBlock);
  const Fetch fetch = FetchFor<T, R>(count, wanted);
  std::vector<Tally<R>> tallies(CeilDiv(count, task_size));
  run(tallies.size(), [&](int64_t task) {
    HWY_ALIGN R buffer[kBlock];
    Tally<R> tally;
    R shift = 0;
    const int64_t end = std::min(count, (task + 1) * task_size);
    for (int64_t i = task * task_size; i < end; i += kBlock) {
      const int64_t size = std::min(kBlock, end - i);
      Block<R> block(Widened(x + i, size, buffer), size, abs || wanted == kL1, x + i + size,
                     fetch);
      tally.Merge(block.Reduce(wanted, shift));
    }
    tallies[task] = tally;
  });
  Tally<R> total;
  for (const auto& tally : tallies) total.Merge(tally);
  return total.Summarise();
}

}  // namespace

Summary Reduce(const void* x, DType dtype, int64_t count, bool abs, Reduction wanted,
               const RunTasks& run) {
  switch (dtype) {
    case DType::kFloat16: return ReduceAs<hwy::float16_t>(x, count, abs, wanted, run);
    case DType::kBfloat16: return ReduceAs<hwy::bfloat16_t>(x, count, abs, wanted, run);
    case DType::kFloat32: return ReduceAs<float>(x, count, abs, wanted, run);
    case DType::kFloat64: return ReduceAs<double>(x, count, abs, wanted, run);
    case DType::kBool: return ReduceAs<bool>(x, count, abs, wanted, run);
    case DType::kInt8: return ReduceAs<int8_t>(x, count, abs, wanted, run);
    case DType::kInt16: return ReduceAs<int16_t>(x, count, abs, wanted, run);
    case DType::kInt32: return ReduceAs<int32_t>(x, count, abs, wanted, run);
    case DType::kInt64: return ReduceAs<int64_t>(x, count, abs, wanted, run);
    case DType::kUint8: return ReduceAs<uint8_t>(x, count, abs, wanted, run);
    case DType::kUint16: return ReduceAs<uint16_t>(x, count, abs, wanted, run);
    case DType::kUint32: return ReduceAs<uint32_t>(x, count, abs, wanted, run);
    case DType::kUint64: break;
  }
  return ReduceAs<uint64_t>(x, count, abs, wanted, run);
}

}  // namespace normcheck::cpu
