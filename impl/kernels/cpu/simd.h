// Highway vectors of the type that a dtype is computed in, and loads and stores that convert.
#pragma once

#include <algorithm>
#include <cfloat>
#include <type_traits>

#include "common.h"
#include "hwy/cache_control.h"
#include "hwy/highway.h"

#define NORMCHECK_INLINE_LAMBDA __attribute__((always_inline))

namespace normcheck::cpu {

namespace hn = hwy::HWY_NAMESPACE;

// What elements of type T are computed in.
template <class T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Scalars with more digits than R, and with the range to square any R.
template <class R>
using Wide = std::conditional_t<std::is_same_v<R, float>, double, long double>;
static_assert(LDBL_MANT_DIG >= 64, "the float64 kernels need a long double wider than double");

template <class R>
using Tag = hn::ScalableTag<R>;
template <class R>
using Vector = hn::Vec<Tag<R>>;
template <class R>
constexpr int64_t kLanes = hn::MaxLanes(Tag<R>());

// One loop body serves whole vectors and a row's remainder, so the two cannot drift apart.
struct Whole {};
struct FirstOfPair : Whole {};  // A loop prefetches on these alone, for the whole pair.
struct SecondOfPair : Whole {};
struct Part {
  size_t lanes;
};

template <class R>
HWY_INLINE Vector<R> Splat(R value) {
  return hn::Set(Tag<R>(), value);
}

template <class D>
HWY_INLINE auto LoadRaw(D d, const hn::TFromD<D>* from, Whole) {
  return hn::LoadU(d, from);
}
template <class D>
HWY_INLINE auto LoadRaw(D d, const hn::TFromD<D>* from, Part part) {
  return hn::LoadN(d, from, part.lanes);
}

#if HWY_ARCH_X86 && HWY_TARGET < HWY_SSE4 && !defined(HWY_DISABLE_F16C)
constexpr bool kConvertsHalves = true;
#else
constexpr bool kConvertsHalves = false;
#endif

// Lanes beyond a Part are zero.
template <class T, class Extent>
HWY_INLINE Vector<Real<T>> Load(const T* from, Extent extent) {
  const Tag<Real<T>> d;
  if constexpr (sizeof(T) == 2) {
    const auto v = hn::PromoteTo(d, LoadRaw(hn::Rebind<T, decltype(d)>(), from, extent));
    if constexpr (kConvertsHalves || !std::is_same_v<T, hwy::float16_t>) return v;
    // Without the instruction, Highway turns infinity and NaN into numbers from 65536 up.
    const auto is_special = hn::Ge(hn::Abs(v), Splat(65536.0f));
    return hn::Or(v, hn::IfThenElseZero(is_special, hn::Inf(d)));
  } else {
    return LoadRaw(d, from, extent);
  }
}

#if defined(__AVX512F__) && !defined(__AVX512VBMI__)
constexpr bool kIsSkylakeServer = true;
#else
constexpr bool kIsSkylakeServer = false;
#endif

// On Skylake it is as fast or faster to prefetch the output.
constexpr bool kStreams = HWY_ARCH_X86 && !kIsSkylakeServer;

// Whether an output is best written past the cache, which spares reading it first. It must be too
// large to stay in cache anyway, and its rows must start on whole vectors.
template <class T>
bool ShouldStream(const T* output, int64_t rows, int64_t width) {
  constexpr int64_t kLeastBytes = 12 << 20;
  constexpr int64_t kAlignment = std::max<int64_t>(64, kLanes<Real<T>> * 2 * sizeof(T));
  const int64_t row_bytes = width * sizeof(T);
  return kStreams && rows * row_bytes >= kLeastBytes && row_bytes % kAlignment == 0 &&
         reinterpret_cast<uintptr_t>(output) % 64 == 0;
}

// Calls body(stream) with the flag as a constant, which keeps a branch out of the inner loops.
template <class Body>
HWY_INLINE void WithStreaming(bool stream, Body body) {
  if constexpr (kStreams) {
    if (stream) {
      body(std::true_type());
      return hwy::FlushStream();  // Until then, another thread may not see the values.
    }
  }
  body(std::false_type());
}

template <class D>
HWY_INLINE void StoreRaw(hn::Vec<D> v, D d, hn::TFromD<D>* to, Whole, bool stream) {
  const hn::RebindToUnsigned<D> bits;
  using Bits = hn::TFromD<decltype(bits)>;
  if constexpr (sizeof(Bits) * hn::MaxLanes(d) >= 16) {
    if (stream) return hn::Stream(hn::BitCast(bits, v), bits, reinterpret_cast<Bits*>(to));
  }
  hn::StoreU(v, d, to);
}
template <class D>
HWY_INLINE void StoreRaw(hn::Vec<D> v, D d, hn::TFromD<D>* to, Part part, bool) {
  hn::StoreN(v, d, to, part.lanes);
}

template <class T, class Extent>
HWY_INLINE void Store(Vector<Real<T>> v, T* to, Extent extent, bool stream = false) {
  const hn::Rebind<T, Tag<Real<T>>> d;
  if constexpr (sizeof(T) == 2) {
    StoreRaw(hn::DemoteTo(d, v), d, to, extent, stream);
  } else {
    StoreRaw(v, d, to, extent, stream);
  }
}

// Two vectors of bfloat16, as the even and the odd elements. That order needs no shuffles.
// The extent makes a call depend on its lambda's argument, or clang checks it for every dtype.
struct BfloatPair {
  Vector<float> even, odd;

  static HWY_INLINE BfloatPair Load(const hwy::bfloat16_t* from, FirstOfPair) {
    const Tag<float> d;
    const Tag<uint32_t> du;
    const auto bits = hn::BitCast(du, hn::LoadU(Tag<hwy::bfloat16_t>(), from));
    return {hn::BitCast(d, hn::ShiftLeft<16>(bits)),
            hn::BitCast(d, hn::And(bits, hn::Set(du, 0xFFFF0000)))};
  }

  // Rounds to nearest even. It keeps a NaN only if its low 16 bits are zero, as they are in
  // every NaN that arithmetic makes of bfloat16 values.
  HWY_INLINE void Store(hwy::bfloat16_t* to, FirstOfPair, bool stream) const {
    const Tag<uint32_t> du;
    const auto rounded = [&](Vector<float> v) NORMCHECK_INLINE_LAMBDA {
      const auto bits = hn::BitCast(du, v);
      const auto last_kept = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
      return hn::Add(hn::Add(bits, last_kept), hn::Set(du, 0x7FFF));
    };
    const Tag<uint16_t> d16;
    const auto both = hn::OddEven(hn::BitCast(d16, rounded(odd)),
                                  hn::BitCast(d16, hn::ShiftRight<16>(rounded(even))));
    StoreRaw(both, d16, reinterpret_cast<uint16_t*>(to), Whole(), stream);
  }
};

template <class V>
HWY_INLINE V WithPadding(V v, V, Whole) {
  return v;
}
template <class V>
HWY_INLINE V WithPadding(V v, V padding, Part part) {
  return hn::IfThenElse(hn::FirstN(hn::DFromV<V>(), part.lanes), v, padding);
}

// Calls body(index, extent) for each vector of R in [begin, end).
template <class R, class Body>
HWY_INLINE void ForEachVector(int64_t begin, int64_t end, Body body) {
  constexpr int64_t lanes = kLanes<R>;
  int64_t i = begin;
  for (; i + 2 * lanes <= end; i += 2 * lanes) {
    body(i, FirstOfPair());
    body(i + lanes, SecondOfPair());
  }
  if (i + lanes <= end) {
    body(i, Whole());
    i += lanes;
  }
  if (i < end) body(i, Part{static_cast<size_t>(end - i)});
}

// Asks for the line `bytes` after `base`. The address may lie outside the buffer: a prefetch
// never faults, and integer arithmetic keeps it defined.
template <int kLocality = 3>
HWY_INLINE void PrefetchAhead(const void* base, int64_t bytes) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(base) + bytes;
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, kLocality);
}

// Keeps `bytes` ahead of a loop that is at row[i]; or with kSlowdown, of one that much slower.
template <int kSlowdown = 1, int kLocality = 3, class T, class Extent>
HWY_INLINE void KeepAhead(const T* row, int64_t i, int64_t bytes, Extent) {
  if constexpr (std::is_same_v<Extent, FirstOfPair>) {
    // With AVX-512 a pair of vectors covers two lines.
    constexpr int64_t kPairBytes = 2 * kLanes<Real<T>> * sizeof(T);
    const int64_t passed = static_cast<uint64_t>(i) * sizeof(T) / kSlowdown;
    for (int64_t line = 0; line < kPairBytes / kSlowdown; line += 64) {
      PrefetchAhead<kLocality>(row, passed + bytes + line);
    }
  }
}

// Calls body(centre, T(), P()) with the norm's flag as a constant, and its element types.
template <class Body>
void WithTypesOf(const Norm& norm, Body body) {
  const auto with_centre = [&](auto t, auto p) {
    norm.centre ? body(std::true_type(), t, p) : body(std::false_type(), t, p);
  };
  const auto with_params = [&](auto t) {
    norm.param_dtype == norm.dtype ? with_centre(t, t) : with_centre(t, float());
  };
  switch (norm.dtype) {
    case DType::kFloat16: return with_params(hwy::float16_t());
    case DType::kBfloat16: return with_params(hwy::bfloat16_t());
    case DType::kFloat32: return with_centre(float(), float());
    default: return with_centre(double(), double());
  }
}

}  // namespace normcheck::cpu
