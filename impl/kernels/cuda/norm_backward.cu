// LayerNorm and RMSNorm backward. The rows are dealt into parts, each part sums its own dgamma and
// dbeta, and a last kernel adds the parts in a fixed order: no atomics, so no varying bits.
//
// Where rows can be held, a part is a block that stays on its multiprocessor, with its sums in
// shared memory, and x and dy are read once. Otherwise one kernel measures the rows, and another
// reads them again in strips of columns, with its sums in registers.

#include "cuda/launch.h"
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
};

template <class T>
using ColumnTotals = Array<Total<Real<T>>, kLanes<T>>;

// Writes a slot of dx, and calls add(parameter, a, b) for its terms a * b of dgamma and dbeta.
template <bool kCentre, bool kHeld, class T, class Add>
NORMCHECK_DEVICE void FinishSlot(const Backward<T>& job, const RowGradient<Real<T>>& gradient,
                                 int64_t row, Slot slot, Values<T> x, const Values<T>& dy,
                                 Add add) {
  const Values<T> gamma = job.gamma.template At<kHeld>(slot.column, slot.count, 1);
  const Values<T> dx = gradient.template Apply<kCentre>(x, dy, gamma);
  Write<kHeld>(Narrow<T>(dx), job.dx + (row * job.shape.width + slot.column), slot.count);
  add(0, dy, x);
  if constexpr (kCentre) add(1, dy, Filled<T>(1));
}

template <bool kCentre, class T>
__global__ void __launch_bounds__(kMostThreads, 1) HeldBackwardKernel(const Backward<T> job) {
  Team<kNormValueBytes, true> team(job.team_size);
  const int64_t width = job.shape.width;
  const Share<T, true> share{team.rank, team.size, width};
  const int vectors = static_cast<int>(job.vectors), per_team = kParameters<kCentre> * vectors;
  const auto sums = SharedMemory<ColumnSums<T>>(kTeamBytes);  // [teams, parameters, vectors]
  // Until the barrier below, a thread touches only the sums of its own columns.
  const auto own_sums = [&](int parameter, Slot slot) {
    const int vector = static_cast<uint32_t>(slot.column) / kLanes<T>;
    return sums + (team.index * per_team + parameter * vectors + vector);
  };
  share.ForEachSlot([&](Slot slot) {
    for (int p = 0; p < kParameters<kCentre>; ++p) own_sums(p, slot).Store({});
  });

#pragma unroll 1
  for (int64_t row = team.IndexInGrid(); row < job.shape.rows; row += team.InGrid()) {
    const Row<T, true> x(job.x + row * width, share), dy(job.dy + row * width, share);
    // No other block shares the multiprocessor, so this is what keeps memory busy meanwhile.
    if (const int64_t next = row + team.InGrid(); next < job.shape.rows) {
      share.ForEachSlot([&](Slot slot) {
        (job.x + (next * width + slot.column)).Prefetch();
        (job.dy + (next * width + slot.column)).Prefetch();
      });
    }
    const auto gradient = FindRowGradient<kCentre>(x, dy, job.gamma, share, team, job.shape);
    share.ForEachSlot([&](Slot slot) {
      FinishSlot<kCentre, true>(job, gradient, row, slot, x[slot], dy[slot],
                                [&](int parameter, const Values<T>& a, const Values<T>& b) {
                                  ColumnSums<T> column_sums = own_sums(parameter, slot).Load();
                                  column_sums.Add(a, b);
                                  own_sums(parameter, slot).Store(column_sums);
                                });
    });
  }

  __syncthreads();
#pragma unroll 1
  for (int k = threadIdx.x; k < per_team; k += blockDim.x) {
    ColumnTotals<T> totals{};
#pragma unroll 1
    for (int t = 0; t < team.InBlock(); ++t) (sums + (t * per_team + k)).Load().AddTo(totals);
    (job.part_sums + (int64_t{blockIdx.x} * per_team + k)).Store(Rounded<Real<T>>(totals));
  }
}

template <bool kCentre, class T>
__global__ void __launch_bounds__(kMostThreads, 1) MeasureRowsKernel(const Backward<T> job) {
  Team<kNormValueBytes> team(job.team_size);
  const int64_t width = job.shape.width;
  const Share<T, false> share{team.rank, team.size, width};
#pragma unroll 1
  for (int64_t row = team.IndexInGrid(); row < job.shape.rows; row += team.InGrid()) {
    const Row<T, false> x(job.x + row * width, share), dy(job.dy + row * width, share);
    const auto gradient = FindRowGradient<kCentre>(x, dy, job.gamma, share, team, job.shape);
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
          [&](int p, const Values<T>& a, const Values<T>& b) { sums[p].Add(a, b); });
    }
#pragma unroll
    for (int p = 0; p < kParameters<kCentre>; ++p) {
      ColumnTotals<T> totals{};
      sums[p].AddTo(totals);
      (job.part_sums + ((part * kParameters<kCentre> + p) * job.vectors + vector))
          .Store(Rounded<Real<T>>(totals));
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
    const Values<T> values = Rounded<Real<T>>(team.Reduce(totals, AddEach()));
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

template <bool kCentre, class T>
class BackwardPlan {
 public:
  BackwardPlan(const Norm& norm, const BackwardBuffers& buffers)
      : norm_(norm),
        buffers_(buffers),
        team_size_(TeamSizeFor<T>(norm.width)),
        vectors_(CeilDiv(norm.width, kLanes<T>)) {}

  const char* FitToDevice() {
    if (norm_.rows == 0) return nullptr;
    int multiprocessors, shared_bytes;
    NORMCHECK_TRY(DeviceAttribute(cudaDevAttrMultiProcessorCount, &multiprocessors));
    NORMCHECK_TRY(DeviceAttribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, &shared_bytes));
    if (CanHold<T>(norm_.width, {buffers_.dy, buffers_.x, buffers_.gamma, buffers_.dx})) {
      teams_ = static_cast<int>(std::min<int64_t>({kMostThreads / team_size_,
                                                   (shared_bytes - kTeamBytes) / SumBytesOfTeam(),
                                                   CeilDiv(norm_.rows, multiprocessors)}));
    }
    const int64_t least_sums = CeilDiv(norm_.rows, ColumnSums<T>::kMostRows);
    if (teams_ > 0) {
      // In whole waves of blocks, so that no multiprocessor idles through the last.
      parts_ = std::min(RoundUp(CeilDiv(least_sums, teams_), multiprocessors),
                        CeilDiv(norm_.rows, teams_));
    } else {
      // Enough threads to fill the device, but not so many that the sums rival x in size.
      constexpr int64_t kThreadsPerMultiprocessor = 2048, kLeastRows = 16;
      const int64_t to_fill = CeilDiv(multiprocessors * kThreadsPerMultiprocessor, vectors_);
      parts_ = std::max(least_sums, std::min(to_fill, CeilDiv(norm_.rows, kLeastRows)));
    }
    return nullptr;
  }

  int64_t ScratchBytes() const {
    return PartBytes() + (teams_ > 0 ? 0 : norm_.rows * sizeof(RowGradient<Real<T>>));
  }

  const char* Run(void* scratch, void* stream) const {
    if (norm_.rows > 0) NORMCHECK_TRY(SumParts(scratch, stream));
    constexpr int64_t kPartsPerThread = 8;
    const AddParts<T> job{TeamSize(CeilDiv(parts_, kPartsPerThread)),
                          kParameters<kCentre>,
                          norm_.width,
                          vectors_,
                          parts_,
                          Memory<const Values<T>>(scratch),
                          Memory<T>(buffers_.dgamma),
                          Memory<T>(buffers_.dbeta),
                          norm_.param_dtype != norm_.dtype};
    const Grid grid = GridOfTeams(job.parameters * vectors_, job.team_size, kNormValueBytes);
    return Launch(AddPartsKernel<T>, grid, stream, job);
  }

 private:
  int64_t SumBytesOfTeam() const { return kParameters<kCentre> * vectors_ * sizeof(ColumnSums<T>); }
  int64_t PartBytes() const { return parts_ * kParameters<kCentre> * vectors_ * sizeof(Values<T>); }

  const char* SumParts(void* scratch, void* stream) const {
    const Backward<T> job{RowShape(norm_),
                          team_size_,
                          vectors_,
                          parts_,
                          Memory<const T>(buffers_.dy),
                          Memory<const T>(buffers_.x),
                          {buffers_.gamma, norm_},
                          Memory<T>(buffers_.dx),
                          Memory<Values<T>>(scratch),
                          Memory<RowGradient<Real<T>>>(static_cast<char*>(scratch) + PartBytes())};
    if (teams_ > 0) {
      const int shared_bytes = static_cast<int>(kTeamBytes + teams_ * SumBytesOfTeam());
      return Launch(HeldBackwardKernel<kCentre, T>, {parts_, teams_ * team_size_, shared_bytes},
                    stream, job);
    }
    NORMCHECK_TRY(Launch(MeasureRowsKernel<kCentre, T>,
                         GridOfTeams(norm_.rows, team_size_, kNormValueBytes), stream, job));
    return Launch(StripsKernel<kCentre, T>, GridOfTeams(parts_ * vectors_, 1, 0), stream, job);
  }

  const Norm& norm_;
  const BackwardBuffers& buffers_;
  const int team_size_;
  const int64_t vectors_;
  int teams_ = 0;  // In a block that holds its rows; zero if they cannot be held.
  int64_t parts_ = 0;
};

template <class Body>
const char* WithPlan(const Norm& norm, const BackwardBuffers& buffers, Body body) {
  return WithTypesOf(norm, [&](auto centre, auto t) -> const char* {
    BackwardPlan<decltype(centre)::value, decltype(t)> plan(norm, buffers);
    NORMCHECK_TRY(plan.FitToDevice());
    return body(plan);
  });
}

}  // namespace normcheck::cuda

const char* normcheck::normcheck_cuda_backward_scratch(const Norm* norm,
                                                       const BackwardBuffers* buffers,
                                                       int64_t* bytes) {
  *bytes = 0;
  return cuda::WithPlan(*norm, *buffers, [&](const auto& plan) -> const char* {
    *bytes = plan.ScratchBytes();
    return nullptr;
  });
}

const char* normcheck::normcheck_cuda_backward(const Norm* norm, const BackwardBuffers* buffers,
                                               void* scratch, void* stream) {
  return cuda::WithPlan(*norm, *buffers,
                        [&](const auto& plan) { return plan.Run(scratch, stream); });
}
