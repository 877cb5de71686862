// LayerNorm and RMSNorm forward. A team reads its row into registers, finds the moments, and
// writes y, so each byte crosses the memory bus once. A row that cannot be held is read twice.

#include "cuda/launch.h"
#include "cuda/moments.h"

namespace normcheck::cuda {

template <class T>
struct Forward {
  RowShape shape;
  int team_size;
  int64_t first_row;
  Memory<const T> x;
  Parameter<T> gamma, beta;
  Memory<T> y;
};

// Two blocks to a multiprocessor, so that one can load while the other computes.
template <bool kCentre, class T, Access kAccess>
__global__ void __launch_bounds__(kMostThreads, 2) ForwardKernel(const Forward<T> job) {
  constexpr bool kWhole = kAccess == kHeld;
  Team<kNormValueBytes> team(job.team_size);
  const int64_t width = job.shape.width;
  const Share<T, kAccess> share{team.rank, team.size, width};
  const int64_t row = job.first_row + team.IndexInGrid();
  if (row >= job.shape.rows) return;

  const Row<T, kAccess> x(job.x + row * width, share);
  const auto moments =
      FindMoments<kCentre, 1 + kCentre>(x, share, team, job.shape, [](Slot, auto&, auto&) {});
  share.ForEachSlot([&](Slot slot) {
    Values<T> y = x[slot], beta{};
    const Values<T> gamma = job.gamma.template At<kWhole>(slot.column, slot.count, 1);
    if constexpr (kCentre) beta = job.beta.template At<kWhole>(slot.column, slot.count, 0);
#pragma unroll
    for (int k = 0; k < kLanes<T>; ++k) {
      const Real<T> h = moments.normaliser.template Normalise<kCentre>(y[k]);
      y[k] = kCentre ? fma(h, gamma[k], beta[k]) : h * gamma[k];
    }
    Write<kWhole>(Narrow<T>(y), job.y + (row * width + slot.column), slot.count);
  });
}

template <bool kCentre, class T>
const char* LaunchForward(const Norm& norm, const ForwardBuffers& buffers, void* stream) {
  const bool held = CanHold<T>(norm.width, {buffers.x, buffers.gamma, buffers.beta, buffers.y});
  const auto kernel =
      held ? ForwardKernel<kCentre, T, kHeld> : ForwardKernel<kCentre, T, kStreamed>;
  Forward<T> job{RowShape(norm),        TeamSizeFor<T>(norm.width), 0, Memory<const T>(buffers.x),
                 {buffers.gamma, norm}, {buffers.beta, norm},       Memory<T>(buffers.y)};
  // One launch, unless the rows outnumber the teams of the largest grid. A loop over rows in the
  // kernel would cost registers that the row needs.
  while (job.first_row < norm.rows) {
    const Grid grid = GridOfTeams(norm.rows - job.first_row, job.team_size, kNormValueBytes);
    NORMCHECK_TRY(Launch(kernel, grid, stream, job));
    job.first_row += grid.blocks * (grid.threads / job.team_size);
  }
  return nullptr;
}

}  // namespace normcheck::cuda

const char* normcheck::normcheck_cuda_forward(const Norm* norm, const ForwardBuffers* buffers,
                                              void* stream) {
  return cuda::WithTypesOf(*norm, [&](auto centre, auto t) {
    return cuda::LaunchForward<decltype(centre)::value, decltype(t)>(*norm, *buffers, stream);
  });
}
