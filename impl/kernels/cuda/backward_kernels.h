// LayerNorm and RMSNorm backward. The rows are dealt into parts, each part sums its own dgamma and
// dbeta, and a last kernel adds the parts in a fixed order: no atomics, so no varying bits.
//
// Where rows fit in registers, a part is a block that stays on its multiprocessor, with its sums in
// shared memory, and x and dy are read once. Otherwise one kernel measures the rows, and another
// reads them again in strips of columns, with its sums in registers.
#pragma once

#include "cuda/row_gradient.h"

namespace normcheck::cuda {

constexpr int kTeamBytes = TeamBytes(kNormValueBytes);

template <class T>
struct Backward {
  RowShape shape;
  int team_size;
  int64_t vectors;  // In a row.
  int64_t parts;
  Memory<const T> dy, x;
  Parameter<T> gamma;
  Memory<T> dx;
  Memory<Values<T>> part_sums;                  // [parts, parameters, vectors]
  Memory<RowGradient<Real<T>>> row_gradients;  // [rows], unless they are held.
  bool prefetches_early;
};

template <class T>
using ColumnTotals = Array<Total<Real<T>>, kLanes<T>>;

// Writes a slot of dx, and calls add(parameter, a, b) for its terms a * b of dgamma and dbeta.
template <bool kCentre, bool kWhole, class T, class Add>
NORMCHECK_DEVICE void FinishSlot(const Backward<T>& job, const RowGradient<Real<T>>& gradient,
                                 int64_t row, Slot slot, Values<T> x, const Values<T>& dy,
                                 const Values<T>& gamma, Add add) {
  const Values<T> dx = gradient.template Apply<kCentre>(x, dy, gamma);
  Write<kWhole>(Narrow<T>(dx), job.dx + (row * job.shape.width + slot.column), slot.count);
  add(0, dy, x);
  if constexpr (kCentre) add(1, dy, Filled<T>(1));
}

// The ColumnSums that a warp of a held block keeps in shared memory.
template <bool kCentre, class T>
constexpr int kSumsOfWarp = kSlots<T> * kParameters<kCentre> * kWarp;

template <bool kCentre, class T, Access kAccess>
__global__ void __launch_bounds__(kMostThreads, 1) HeldBackwardKernel(const Backward<T> job) {
  Team<kNormValueBytes> team(job.team_size);
  const int64_t width = job.shape.width;
  const Share<T, kAccess> share{team.rank, team.size, width};
  // Laid out as [warps, slots, parameters, lanes], so that a thread's own are at fixed distances.
  const auto sums_of = [](unsigned thread, int slot, int parameter) {
    return SharedMemory<ColumnSums<T>>(kTeamBytes) +
           (thread / kWarp * kSumsOfWarp<kCentre, T> + thread % kWarp) +
           (slot * kParameters<kCentre> + parameter) * kWarp;
  };
  share.ForEachSlot([&](Slot slot) {
    for (int p = 0; p < kParameters<kCentre>; ++p) sums_of(threadIdx.x, slot.index, p).Store({});
  });
  const Scales<T, kAccess> gamma(job.gamma, share);

#pragma unroll 1
  for (int64_t row = team.IndexInGrid(); row < job.shape.rows; row += team.InGrid()) {
    const Row<T, kAccess> x(job.x + row * width, share), dy(job.dy + row * width, share);
    // Few warps share the multiprocessor, so this is what keeps memory busy while they compute.
    const auto prefetch = [&] {
      const int64_t next = row + team.InGrid();
      if (next < job.shape.rows) share.Prefetch(job.x + next * width, job.dy + next * width);
    };
    if (job.prefetches_early) prefetch();
    const auto gradient = FindRowGradient<kCentre>(x, dy, gamma, share, team, job.shape);
    if (!job.prefetches_early) prefetch();
    share.ForEachSlot([&](Slot slot) {
      const auto add = [&](int parameter, const Values<T>& a, const Values<T>& b) {
        const auto own = sums_of(threadIdx.x, slot.index, parameter);
        ColumnSums<T> sums = own.Load();
        sums.Add(a, b);
        own.Store(sums);
      };
      constexpr bool kWhole = kAccess == kHeld;
      FinishSlot<kCentre, kWhole>(job, gradient, row, slot, x[slot], dy[slot], gamma[slot], add);
    });
  }

  __syncthreads();
  const int vectors = static_cast<int>(job.vectors), per_part = kParameters<kCentre> * vectors;
#pragma unroll 1
  for (int k = threadIdx.x; k < per_part; k += blockDim.x) {
    const int parameter = k >= vectors, vector = k - parameter * vectors;
    const int slot = vector / team.size;
    ColumnTotals<T> totals{};
#pragma unroll 1
    for (unsigned thread = vector % team.size; thread < blockDim.x; thread += team.size) {
      sums_of(thread, slot, parameter).Load().AddTo(totals);
    }
    (job.part_sums + (int64_t{blockIdx.x} * per_part + k)).StoreVectors(Rounded<Real<T>>(totals));
  }
}

template <bool kCentre, class T>
__global__ void __launch_bounds__(kMostThreads, 1) MeasureRowsKernel(const Backward<T> job) {
  Team<kNormValueBytes> team(job.team_size);
  const int64_t width = job.shape.width;
  const Share<T, kStreamed> share{team.rank, team.size, width};
#pragma unroll 1
  for (int64_t row = team.IndexInGrid(); row < job.shape.rows; row += team.InGrid()) {
    const Row<T, kStreamed> x(job.x + row * width, share), dy(job.dy + row * width, share);
    const Scales<T, kStreamed> gamma(job.gamma, share);
    const auto gradient = FindRowGradient<kCentre>(x, dy, gamma, share, team, job.shape);
    if (team.rank == 0) (job.row_gradients + row).Store(gradient);
  }
}

// A thread takes one vector of columns through the rows of one part.
template <bool kCentre, class T>
__global__ void __launch_bounds__(kMostThreads, 1) StripsKernel(const Backward<T> job) {
  const Team<kNormValueBytes> alone(1);
  const int64_t width = job.shape.width;
#pragma unroll 1
  for (int64_t task = alone.IndexInGrid(); task < job.parts * job.vectors; task += alone.InGrid()) {
    const int64_t part = task / job.vectors, vector = task % job.vectors;
    const Slot slot = StreamedSlot<T>(vector * kLanes<T>, width);
    ColumnSums<T> sums[kParameters<kCentre>];
#pragma unroll 1
    for (int64_t row = part; row < job.shape.rows; row += job.parts) {
      const auto read = [&](Memory<const T> matrix) {
        return Widen(Read<false, kLanes<T>>(matrix + (row * width + slot.column), slot.count));
      };
      FinishSlot<kCentre, false>(
          job, (job.row_gradients + row).Load(), row, slot, read(job.x), read(job.dy),
          job.gamma.template At<false>(slot.column, slot.count, 1),
          [&](int p, const Values<T>& a, const Values<T>& b) { sums[p].Add(a, b); });
    }
#pragma unroll
    for (int p = 0; p < kParameters<kCentre>; ++p) {
      ColumnTotals<T> totals{};
      sums[p].AddTo(totals);
      (job.part_sums + ((part * kParameters<kCentre> + p) * job.vectors + vector))
          .StoreVectors(Rounded<Real<T>>(totals));
    }
  }
}

template <class T>
struct AddParts {
  int team_size;
  int parameters;
  int64_t width, vectors, parts;
  Memory<const Values<T>> part_sums;
  Memory<T> dgamma, dbeta;
  bool widened;  // Whether those two hold float32 rather than T.
};

// A team adds all the parts of one vector of dgamma or dbeta.
template <class T>
__global__ void __launch_bounds__(kMostThreads, 1) AddPartsKernel(const AddParts<T> job) {
  Team<kNormValueBytes> team(job.team_size);
  const int64_t tasks = job.parameters * job.vectors;
#pragma unroll 1
  for (int64_t task = team.IndexInGrid(); task < tasks; task += team.InGrid()) {
    ColumnTotals<T> totals{};
    for (int64_t part = team.rank; part < job.parts; part += team.size) {
      AddTerms((job.part_sums + (part * tasks + task)).Load(), totals);
    }
    const Values<T> values = Rounded<Real<T>>(team.Sum(totals));
    if (team.rank != 0) continue;
    const bool first = task < job.vectors;
    const Memory<T> to = first ? job.dgamma : job.dbeta;
    const Slot slot = StreamedSlot<T>((first ? task : task - job.vectors) * kLanes<T>, job.width);
    if (sizeof(T) == 2 && job.widened) {
      Write<false>(values, to.template As<Real<T>>() + slot.column, slot.count);
    } else {
      Write<false>(Narrow<T>(values), to + slot.column, slot.count);
    }
  }
}

}  // namespace normcheck::cuda
