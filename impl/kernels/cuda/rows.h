// A thread's share of a row: vector `rank`, and every `size`-th after it.
//
// Each way of access gives a thread the same columns in the same order, so a row's results have the
// same bits in all.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "cuda/team.h"

namespace normcheck::cuda {

enum Access {
  kHeld,      // Read once, into registers. The row must be aligned and of whole vectors.
  kRagged,    // The same, but of any alignment, and its last vector may be partial.
  kStreamed,  // Read anew in every pass, at any width and alignment.
};

// The vectors of a row that one thread can hold.
template <class T>
constexpr int kSlots = sizeof(T) == 4 ? 8 : 4;

template <class T>
int TeamSizeFor(int64_t width) {
  const int64_t vectors = CeilDiv(width, kLanes<T>);
  // Four threads cover two sectors with each access. More would spend a short row on shuffles.
  return TeamSize(std::max(std::min<int64_t>(vectors, 4), CeilDiv(vectors, kSlots<T>)));
}

template <class T>
bool FitsRegisters(int64_t width) {
  return width <= kMostThreads * kSlots<T> * kLanes<T>;
}

template <class T>
bool CanHold(int64_t width, std::initializer_list<const void*> buffers) {
  const auto aligned = [](const void* start) { return Memory<const T>(start).HoldsVectors(); };
  return width % kLanes<T> == 0 && FitsRegisters<T>(width) &&
         std::all_of(buffers.begin(), buffers.end(), aligned);
}

struct Slot {
  int index;  // Among a held row's vectors.
  int64_t column;
  int count;  // Of the columns that exist.
};

template <class T>
NORMCHECK_DEVICE Slot StreamedSlot(int64_t column, int64_t width) {
  return {0, column, width - column < kLanes<T> ? static_cast<int>(width - column) : kLanes<T>};
}

template <class T, Access kAccess>
struct Share {
  int rank, size;
  int64_t width;

  template <class Body>
  NORMCHECK_DEVICE void ForEachSlot(Body body) const {
    if constexpr (kAccess != kStreamed) {
      const uint32_t first = Opaque(rank * kLanes<T>), step = Opaque(size * kLanes<T>);
#pragma unroll
      for (int k = 0; k < kSlots<T>; ++k) {
        const uint32_t column = first + k * step;
        if (column < static_cast<uint32_t>(width)) {
          const int left = static_cast<int>(width - column);
          body(Slot{k, column, kAccess == kRagged && left < kLanes<T> ? left : kLanes<T>});
        }
      }
    } else {
#pragma unroll 1
      for (int64_t column = rank * kLanes<T>; column < width; column += size * kLanes<T>) {
        body(StreamedSlot<T>(column, width));
      }
    }
  }

  // The team starts to bring two rows into L2.
  NORMCHECK_DEVICE void Prefetch(Memory<const T> a, Memory<const T> b) const {
    static_assert(kAccess != kStreamed);
    const int columns = static_cast<int>(width);
    if constexpr (kHasBulkPrefetch && kAccess == kHeld) {
      if (rank == 0) a.PrefetchVectors(columns), b.PrefetchVectors(columns);
    } else {
      constexpr int kLine = 128 / sizeof(T);
#pragma unroll 1
      for (int k = Opaque(rank) * kLine; k < columns; k += Opaque(size) * kLine) {
        (a + k).Prefetch(), (b + k).Prefetch();
      }
    }
  }
};

template <class T, Access kAccess>
class Row {
 public:
  NORMCHECK_DEVICE Row(Memory<const T> start, const Share<T, kAccess>& share) : start_(start) {
    if constexpr (kAccess != kStreamed) {
      share.ForEachSlot([&](Slot slot) { held_[slot.index] = Fetch(slot); });
    }
  }

  NORMCHECK_DEVICE Values<T> operator[](Slot slot) const {
    if constexpr (kAccess != kStreamed) {
      uint4 bits = held_[slot.index];
      // Widened, 16-bit values would take twice the registers.
      if (sizeof(T) == 2) bits = {Opaque(bits.x), Opaque(bits.y), Opaque(bits.z), Opaque(bits.w)};
      return Widen(BitCast<Vector<T>>(bits));
    } else {
      return Widen(BitCast<Vector<T>>(Fetch(slot)));
    }
  }

 private:
  NORMCHECK_DEVICE uint4 Fetch(Slot slot) const {
    return BitCast<uint4>(Read<kAccess == kHeld, kLanes<T>>(start_ + slot.column, slot.count));
  }

  Memory<const T> start_;
  uint4 held_[kAccess == kStreamed ? 1 : kSlots<T>] = {};
};

// A thread's share of gamma, for all its rows. Beside held rows L1 is too small for gamma, so as
// much of it as fits is kept in registers.
template <class T, Access kAccess>
class Scales {
  static constexpr int kKept = kAccess == kStreamed ? 0 : 4;  // Slots.

 public:
  NORMCHECK_DEVICE Scales(const Parameter<T>& gamma, const Share<T, kAccess>& share)
      : gamma_(gamma) {
    if constexpr (kKept > 0) {
      share.ForEachSlot([&](Slot slot) {
        if (slot.index < kKept) kept_[slot.index] = Fetch(slot);
      });
    }
  }

  NORMCHECK_DEVICE Values<T> operator[](Slot slot) const {
    return slot.index < kKept ? kept_[slot.index] : Fetch(slot);
  }

 private:
  NORMCHECK_DEVICE Values<T> Fetch(Slot slot) const {
    return gamma_.template At<kAccess == kHeld>(slot.column, slot.count, 1);
  }

  const Parameter<T>& gamma_;
  Values<T> kept_[kKept ? kKept : 1] = {};
};

}  // namespace normcheck::cuda
