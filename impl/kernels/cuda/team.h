// A team is the threads that share a row: part of a warp, a warp, or several warps of one block.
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

// Without kNamedBarriers, a team of several warps must be the whole block. With them a block
// claims all 16 barriers, which limits how many blocks a multiprocessor can hold.
template <int kValueBytes, bool kNamedBarriers = false>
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
    if (size <= kWarp) {
      return AcrossLanes(value, merge, size, (~0u >> (kWarp - size)) << (lane - rank));
    }
    value = AcrossLanes(value, merge, kWarp, ~0u);

    // With two sets of slots in turn, a fast warp cannot overwrite what a slow one has yet to read.
    turn_ ^= 1;
    const int warps = size / kWarp;
    const auto slot = [&](int warp) {
      const int first = kNamedBarriers ? index * warps : 0;
      return SharedMemory<V>((2 * (first + warp) + turn_) * kValueBytes);
    };
    if (lane == 0) slot(rank / kWarp).Store(value);
    Wait();
    const int span = 1 << (32 - __clz(warps - 1));
    const int warp = lane & (span - 1);
    return AcrossLanes(warp < warps ? slot(warp).Load() : V{}, merge, span, ~0u);
  }

 private:
  NORMCHECK_DEVICE void Wait() const {
    if constexpr (kNamedBarriers) {
      NamedBarrier(1 + index, size);
    } else {
      __syncthreads();
    }
  }

  template <class V, class Merge>
  static NORMCHECK_DEVICE V AcrossLanes(V value, Merge merge, int span, unsigned mask) {
    constexpr int kWords = sizeof(V) / 8;
#pragma unroll 1
    for (int distance = span / 2; distance > 0; distance /= 2) {
      auto words = BitCast<Array<unsigned long long, kWords>>(value);
#pragma unroll
      for (int k = 0; k < kWords; ++k) words[k] = __shfl_xor_sync(mask, words[k], distance);
      value = merge(value, BitCast<V>(words));
    }
    return value;
  }

  int turn_ = 0;
};

}  // namespace normcheck::cuda
