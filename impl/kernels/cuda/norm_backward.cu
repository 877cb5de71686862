// Fits the backward kernels to a shape and a device, and launches them.

#include "cuda/backward_kernels.h"
#include "cuda/launch.h"

namespace normcheck::cuda {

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

  // Whether to prefetch a whole row ahead, or half. L2 drops too many bytes before their use.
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
