// LayerNorm and RMSNorm backward. The rows are dealt into parts, each part sums its own dgamma and
// dbeta, and a last kernel adds the parts in a fixed order: no atomics, so no varying bits.
//
// Where rows fit in registers, a part is a block that stays on its multiprocessor, with its sums in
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

// A team of over half the threads is alone on its multiprocessor. With 16-bit rows, which take the
// most arithmetic for their bytes, it then needs more warps than its row does.
template <class T>
int BackwardTeamSize(int64_t width) {
  const int size = TeamSizeFor<T>(width);
  return sizeof(T) == 2 && 2 * size > kMostThreads ? std::max(size, kMostThreads * 3 / 4) : size;
}

template <bool kCentre, class T>
class BackwardPlan {
 public:
  explicit BackwardPlan(const Norm& norm)
      : norm_(norm),
        team_size_(BackwardTeamSize<T>(norm.width)),
        vectors_(CeilDiv(norm.width, kLanes<T>)) {}

  const char* FitToDevice() {
    if (norm_.rows == 0) return nullptr;
    int multiprocessors, shared_bytes;
    NORMCHECK_TRY(DeviceAttribute(cudaDevAttrMultiProcessorCount, &multiprocessors));
    NORMCHECK_TRY(DeviceAttribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, &shared_bytes));
    if (FitsRegisters<T>(norm_.width)) FitTeams(CeilDiv(norm_.rows, multiprocessors), shared_bytes);
    const int64_t least_sums = CeilDiv(norm_.rows, ColumnSums<T>::kMostRows);
    if (blocks_ > 0) {
      // In whole waves of blocks, so that no multiprocessor idles through the last.
      parts_ = std::min(RoundUp(CeilDiv(least_sums, teams_), blocks_ * multiprocessors),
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
    return PartBytes() + (blocks_ > 0 ? 0 : norm_.rows * sizeof(RowGradient<Real<T>>));
  }

  const char* Run(const BackwardBuffers& buffers, void* scratch, void* stream) const {
    if (norm_.rows > 0) NORMCHECK_TRY(SumParts(buffers, scratch, stream));
    constexpr int64_t kPartsPerThread = 8;
    const AddParts<T> job{TeamSize(CeilDiv(parts_, kPartsPerThread)),
                          kParameters<kCentre>,
                          norm_.width,
                          vectors_,
                          parts_,
                          Memory<const Values<T>>(scratch),
                          Memory<T>(buffers.dgamma),
                          Memory<T>(buffers.dbeta),
                          norm_.param_dtype != norm_.dtype};
    const Grid grid = GridOfTeams(job.parameters * vectors_, job.team_size, kNormValueBytes);
    return Launch(AddPartsKernel<T>, grid, stream, job);
  }

 private:
  static constexpr int kWarpBytes = kSumsOfWarp<kCentre, T> * sizeof(ColumnSums<T>);
  static int SharedBytes(int threads) {
    return kTeamBytes + static_cast<int>(CeilDiv(threads, kWarp)) * kWarpBytes;
  }

  // Fills a multiprocessor with up to `wanted` teams, as far as its registers and memory go.
  void FitTeams(int64_t wanted, int shared_bytes) {
    const int teams = static_cast<int>(std::min<int64_t>(wanted, kMostThreads / team_size_));
    if (team_size_ > kWarp) {
      constexpr int kReserved = 1 << 10;  // By CUDA, for each block.
      teams_ = 1;
      blocks_ = std::min(teams, (shared_bytes + kReserved) / (SharedBytes(team_size_) + kReserved));
    } else {
      teams_ = std::min(teams, (shared_bytes - kTeamBytes) / kWarpBytes * kWarp / team_size_);
      blocks_ = 1;
    }
  }

  // With more bytes ahead than this, L2 drops rows before their use, so they wait for half a row.
  bool PrefetchesEarly() const {
    constexpr int64_t kBytesForMultiprocessor = 48 << 10;
    return int64_t{2 * sizeof(T)} * norm_.width * teams_ * blocks_ < kBytesForMultiprocessor;
  }

  int64_t PartBytes() const { return parts_ * kParameters<kCentre> * vectors_ * sizeof(Values<T>); }

  const char* SumParts(const BackwardBuffers& buffers, void* scratch, void* stream) const {
    const Backward<T> job{RowShape(norm_),
                          team_size_,
                          vectors_,
                          parts_,
                          Memory<const T>(buffers.dy),
                          Memory<const T>(buffers.x),
                          {buffers.gamma, norm_},
                          Memory<T>(buffers.dx),
                          Memory<Values<T>>(scratch),
                          Memory<RowGradient<Real<T>>>(static_cast<char*>(scratch) + PartBytes()),
                          PrefetchesEarly()};
    if (blocks_ > 0) {
      const int threads = teams_ * team_size_;
      const auto kernel =
          CanHold<T>(norm_.width, {buffers.dy, buffers.x, buffers.gamma, buffers.dx})
              ? HeldBackwardKernel<kCentre, T, kHeld>
              : HeldBackwardKernel<kCentre, T, kRagged>;
      return Launch(kernel, {parts_, threads, SharedBytes(threads)}, stream, job);
    }
    NORMCHECK_TRY(Launch(MeasureRowsKernel<kCentre, T>,
                         GridOfTeams(norm_.rows, team_size_, kNormValueBytes), stream, job));
    return Launch(StripsKernel<kCentre, T>, GridOfTeams(parts_ * vectors_, 1, 0), stream, job);
  }

  const Norm& norm_;
  const int team_size_;
  const int64_t vectors_;
  int blocks_ = 0;  // That hold their rows, on each multiprocessor. Zero if they cannot be held.
  int teams_ = 0;   // In each of those.
  int64_t parts_ = 0;
};

template <class Body>
const char* WithPlan(const Norm& norm, Body body) {
  return WithTypesOf(norm, [&](auto centre, auto t) -> const char* {
    BackwardPlan<decltype(centre)::value, decltype(t)> plan(norm);
    NORMCHECK_TRY(plan.FitToDevice());
    return body(plan);
  });
}

}  // namespace normcheck::cuda

const char* normcheck::normcheck_cuda_backward_scratch(const Norm* norm, int64_t* bytes) {
  *bytes = 0;
  return cuda::WithPlan(*norm, [&](const auto& plan) -> const char* {
    *bytes = plan.ScratchBytes();
    return nullptr;
  });
}

const char* normcheck::normcheck_cuda_backward(const Norm* norm, const BackwardBuffers* buffers,
                                               void* scratch, void* stream) {
  return cuda::WithPlan(*norm,
                        [&](const auto& plan) { return plan.Run(*buffers, scratch, stream); });
}
