// A team is the threads that share a row: part of a warp, a warp, or a block of several warps.
// Teams never wait for each other, so each may loop as often as its own data needs.
#pragma once

#include "cuda/vectors.h"

namespace normcheck::cuda {

constexpr int kWarp = 32;
constexpr int kMostThreads = 512;  // In a block, and so in a team.

// The shared memory that teams need, at its start, to reduce values of up to `value_bytes`.
constexpr int TeamBytes(int value_bytes) { return 2 * (kMostThreads / kWarp) * value_bytes; }

// The least size of team that has `threads` threads, or else the greatest.
inline int TeamSize(int64_t threads) {
  if (threads > kMostThreads) return kMostThreads;
  if (threads > kWarp) return static_cast<int>(RoundUp(threads, kWarp));
  int size = 1;
  while (size < threads) size *= 2;
  return size;
}

struct AddEach {
  template <class T, int kCount>
  NORMCHECK_DEVICE Array<T, kCount> operator()(Array<T, kCount> a,
                                               const Array<T, kCount>& b) const {
#pragma unroll
    for (int k = 0; k < kCount; ++k) a[k] = a[k] + b[k];
    return a;
  }
};

// A team of several warps is a whole block. Named barriers would let several share one, but
// compute-sanitizer reports false races in a block whose teams meet unequally often.
template <int kValueBytes>
class Team {
 public:
  NORMCHECK_DEVICE explicit Team(int size)
      : size(size), index(threadIdx.x / size), rank(threadIdx.x % size) {}

  const int size;
  const int index;  // Of the team in its block.
  const int rank;   // Of this thread in the team.

  NORMCHECK_DEVICE int InBlock() const { return blockDim.x / size; }
  NORMCHECK_DEVICE int64_t IndexInGrid() const { return int64_t{blockIdx.x} * InBlock() + index; }
  NORMCHECK_DEVICE int64_t InGrid() const { return int64_t{gridDim.x} * InBlock(); }

  // Merges the threads' values in a fixed order; V{} is the neutral one. If `merge` commutes, all
  // threads get the same bits, and so can branch on them together.
  template <class V, class Merge>
  NORMCHECK_DEVICE V Reduce(V value, Merge merge) {
    static_assert(sizeof(V) <= kValueBytes && kValueBytes % kVectorBytes == 0);
    const int size = Opaque(this->size), lane = threadIdx.x % kWarp;
    if (size <= kWarp) return AcrossLanes(value, merge, size, OwnLanes(size, lane));
    value = AcrossLanes(value, merge, kWarp, ~0u);

    const int warps = size / kWarp;
    NextTurn();
    if (lane == 0) SlotOf<V>(rank / kWarp).Store(value);
    __syncthreads();
    const int span = PowerOfTwoFor(warps), warp = lane & (span - 1);
    return AcrossLanes(warp < warps ? SlotOf<V>(warp).Load() : V{}, merge, span, ~0u);
  }

  // Adds each of the totals over the team; all threads get the same bits. Neighbouring lanes first
  // deal the totals out among them, so that the later shuffles move one total rather than all.
  template <class V, int kCount>
  NORMCHECK_DEVICE Array<V, kCount> Sum(Array<V, kCount> totals) {
    static_assert(sizeof(totals) <= kValueBytes);
    const int size = Opaque(this->size), lane = threadIdx.x % kWarp;
    if (size < kWarp) return AcrossLanes(totals, AddEach(), size, OwnLanes(size, lane));
    const int own = lane % kCount;
    V total = Dealt(totals);
#pragma unroll
    for (int step = kCount; step < kWarp; step *= 2) total = total + Swapped(total, step, ~0u);

    if (size > kWarp) {
      const int warps = size / kWarp, span = PowerOfTwoFor(warps);
      NextTurn();
      if (lane < kCount) (SlotOf<V>(rank / kWarp) + own).Store(total);
      __syncthreads();
      total = {};
#pragma unroll
      for (int first = 0; first < kMostThreads / kWarp; first += kWarp / kCount) {
        const int warp = first + (lane / kCount & (span - 1));
        if (warp < warps) total = total + (SlotOf<V>(warp) + own).Load();
      }
#pragma unroll
      for (int step = kCount; step < kWarp; step *= 2) {
        if (step < span * kCount) total = total + Swapped(total, step, ~0u);
      }
    }
#pragma unroll
    for (int k = 0; k < kCount; ++k) totals[k] = kCount > 1 ? Swapped(total, own ^ k, ~0u) : total;
    return totals;
  }

 private:
  // The mask of a team that lies within one warp.
  NORMCHECK_DEVICE unsigned OwnLanes(int size, int lane) const {
    return (~0u >> (kWarp - size)) << (lane - rank);
  }

  static NORMCHECK_DEVICE int PowerOfTwoFor(int count) { return 1 << (32 - __clz(count - 1)); }

  // With two sets of slots in turn, a fast warp cannot overwrite what a slow one has yet to read.
  NORMCHECK_DEVICE void NextTurn() { turn_ ^= 1; }

  template <class V>
  NORMCHECK_DEVICE Memory<V> SlotOf(int warp) const {
    return SharedMemory<V>((turn_ * (kMostThreads / kWarp) + warp) * kValueBytes);
  }

  // The value of the lane whose number differs from this one's in the bits of `difference`.
  template <class V>
  static NORMCHECK_DEVICE V Swapped(const V& value, int difference, unsigned mask) {
    constexpr int kWords = sizeof(V) / 8;
    auto words = BitCast<Array<unsigned long long, kWords>>(value);
#pragma unroll
    for (int k = 0; k < kWords; ++k) words[k] = __shfl_xor_sync(mask, words[k], difference);
    return BitCast<V>(words);
  }

  // Lane k of each kCount lanes gets total k of them all.
  template <class V, int kCount>
  static NORMCHECK_DEVICE V Dealt(const Array<V, kCount>& totals) {
    if constexpr (kCount == 1) {
      return totals[0];
    } else {
      constexpr int kHalf = kCount / 2;
      const bool upper = threadIdx.x & kHalf;
      Array<V, kHalf> kept;
#pragma unroll
      for (int k = 0; k < kHalf; ++k) {
        const V a = totals[k], b = totals[k + kHalf];
        kept[k] = (upper ? V{b} : V{a}) + Swapped(upper ? V{a} : V{b}, kHalf, ~0u);
      }
      return Dealt(kept);
    }
  }

  template <class V, class Merge>
  static NORMCHECK_DEVICE V AcrossLanes(V value, Merge merge, int span, unsigned mask) {
#pragma unroll 1
    for (int step = span / 2; step > 0; step /= 2) value = merge(value, Swapped(value, step, mask));
    return value;
  }

  int turn_ = 0;
};

}  // namespace normcheck::cuda
