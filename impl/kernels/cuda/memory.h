// Kernels hold no raw pointers, so every access passes through here, where the emulator checks it.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "cuda/platform.h"

namespace normcheck::cuda {

constexpr int kVectorBytes = 16;

template <class To, class From>
NORMCHECK_DEVICE To BitCast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

// Values of type T in global or shared memory. They move in the widest words that divide their
// size, and so must be aligned to those.
template <class T>
class Memory {
  using Value = std::remove_const_t<T>;
  using Address = std::conditional_t<std::is_const_v<T>, const void*, void*>;

 public:
  Memory() = default;
  __host__ __device__ explicit Memory(Address start) : start_(static_cast<T*>(start)) {}

  __host__ __device__ Memory operator+(int64_t count) const { return Memory(start_ + count); }
  __host__ __device__ explicit operator bool() const { return start_ != nullptr; }
  __host__ __device__ bool IsAlignedTo(int bytes) const {
    return reinterpret_cast<uintptr_t>(start_) % bytes == 0;
  }
  __host__ __device__ bool HoldsVectors() const { return IsAlignedTo(kVectorBytes); }

  template <class U>
  __host__ __device__ auto As() const {
    return Memory<std::conditional_t<std::is_const_v<T>, const U, U>>(start_);
  }

  NORMCHECK_DEVICE Value Load() const {
    CheckAccess(start_, sizeof(T), sizeof(Word), false);
    Words words;
#pragma unroll
    for (int k = 0; k < kWords; ++k) words.at[k] = reinterpret_cast<const Word*>(start_)[k];
    return BitCast<Value>(words);
  }

  NORMCHECK_DEVICE void Store(const Value& value) const {
    CheckAccess(start_, sizeof(T), sizeof(Word), true);
    const Words words = BitCast<Words>(value);
#pragma unroll
    for (int k = 0; k < kWords; ++k) reinterpret_cast<Word*>(start_)[k] = words.at[k];
  }

  // As Store, for whole vectors in global memory.
  NORMCHECK_DEVICE void StoreVectors(const Value& value) const {
    CheckAccess(start_, sizeof(T), sizeof(Word), true);
    const Words words = BitCast<Words>(value);
#pragma unroll
    for (int k = 0; k < kWords; ++k) StoreWhole(reinterpret_cast<Word*>(start_) + k, words.at[k]);
  }

  NORMCHECK_DEVICE void Prefetch() const { PrefetchToL2(start_); }
  NORMCHECK_DEVICE void PrefetchVectors(int count) const {
    BulkPrefetchToL2(start_, count * sizeof(T));
  }

 private:
  template <class Wide, class Otherwise>
  using IfDivides = std::conditional_t<sizeof(T) % sizeof(Wide) == 0, Wide, Otherwise>;
  using Word =
      IfDivides<uint4, IfDivides<uint2, IfDivides<uint32_t, IfDivides<uint16_t, uint8_t>>>>;
  static constexpr int kWords = sizeof(T) / sizeof(Word);
  struct Words {
    Word at[kWords];
  };

  T* start_;
};

template <class T>
NORMCHECK_DEVICE Memory<T> SharedMemory(int byte_offset) {
  return Memory<T>(static_cast<char*>(SharedMemoryStart()) + byte_offset);
}

}  // namespace normcheck::cuda
