// The scheduler is as unfair as CUDA allows: warps and lanes start in a random order, and the
// threads that were woken last run first. So one warp gets as far ahead of the others as its
// barriers let it, which is when a missing barrier shows.

// The fortified longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "cuda/emulator/block.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <memory>
#include <numeric>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace normcheck::emulator {
namespace {

constexpr int kWarp = 32;
// The odd part keeps the tops of the stacks out of each other's cache sets.
constexpr size_t kStackBytes = (64 << 10) + 320;

// ucontext only starts a fiber. Its switch makes a system call, and _longjmp makes none.
struct Fiber {
  jmp_buf start, resume;
  bool started;
  enum { kRunnable, kAtBarrier, kAtShuffle, kDone } state;
  unsigned mask;  // These three describe the shuffle that it waits at.
  int source;
  unsigned long long sent, received;
};

Fiber fibers[kMostThreads];
int fiber_count = 0;
jmp_buf host;

const Kernel* running;
Random* order;
std::vector<int> runnable;
unsigned at_barrier;
int barrier_line;
unsigned at_shuffle[kMostThreads];  // The lanes that have arrived, kept by the mask's first thread.
char fault[256];

[[noreturn]] void RunNext() {
  if (runnable.empty()) _longjmp(host, 1);
  threadIdx.x = runnable.back();
  runnable.pop_back();
  Fiber& next = fibers[threadIdx.x];
  next.state = Fiber::kRunnable;
  _longjmp(next.started ? next.resume : next.start, 1);
}

__attribute__((noinline)) void Suspend() {
  if (!_setjmp(fibers[threadIdx.x].resume)) RunNext();
}

void FiberMain() {
  if (!_setjmp(fibers[fiber_count].start)) _longjmp(host, 1);
  fibers[threadIdx.x].started = true;
  running->call(running->address, running->arguments);
  fibers[threadIdx.x].state = Fiber::kDone;
  RunNext();
}

__attribute__((noinline)) void AddFiber() {
  static const std::unique_ptr<char[]> stacks(new char[kMostThreads * kStackBytes]);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks.get() + fiber_count * kStackBytes;
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, FiberMain, 0);
  if (!_setjmp(host)) setcontext(&context);
  ++fiber_count;
}

// Wakes the block's threads, in a random order that keeps each warp together.
void WakeByWarps() {
  const int count = blockDim.x, warps = (count + kWarp - 1) / kWarp;
  int shuffled[kMostThreads / kWarp];
  std::iota(shuffled, shuffled + warps, 0);
  std::shuffle(shuffled, shuffled + warps, *order);
  for (int w = 0; w < warps; ++w) {
    const int flip = (*order)() % kWarp;
    for (int lane = 0; lane < kWarp; ++lane) {
      const int thread = shuffled[w] * kWarp + (lane ^ flip);
      if (thread < count) runnable.push_back(thread);
    }
  }
}

void Arrive(int line) {
  if (at_barrier > 0 && line != barrier_line) {
    Fault("it waits at the barrier on line %d, but others on line %d", line, barrier_line);
  }
  barrier_line = line;
  fibers[threadIdx.x].state = Fiber::kAtBarrier;
  if (++at_barrier == blockDim.x) {
    at_barrier = 0;
    WakeByWarps();
  }
  Suspend();
}

unsigned long long Shuffle(unsigned mask, unsigned long long value, int lane_mask) {
  const int lane = threadIdx.x % kWarp, warp_start = threadIdx.x - lane, source = lane ^ lane_mask;
  if (!(mask >> lane & 1)) Fault("it shuffles, but is not in the mask %08x", mask);
  if (source >= kWarp || source < 0 || !(mask >> source & 1)) {
    Fault("it shuffles from lane %d, which is not in the mask %08x", source, mask);
  }
  Fiber* const warp = fibers + warp_start;
  Fiber& self = warp[lane];
  self.state = Fiber::kAtShuffle;
  self.mask = mask;
  self.source = source;
  self.sent = value;
  unsigned& arrived = at_shuffle[warp_start + __builtin_ctz(mask)];
  if ((arrived |= 1u << lane) == mask) {
    arrived = 0;
    const bool upwards = (*order)() & 256;
    for (unsigned left = mask; left;) {
      const int k = upwards ? __builtin_ctz(left) : 31 - __builtin_clz(left);
      left ^= 1u << k;
      if (warp[k].mask != mask) Fault("a shuffle has two masks: %08x, %08x", mask, warp[k].mask);
      warp[k].received = warp[warp[k].source].sent;
      runnable.push_back(warp_start + k);
    }
  }
  Suspend();
  return self.received;
}

std::string Unfinished() {
  for (unsigned k = 0; k < blockDim.x; ++k) {
    if (fibers[k].state == Fiber::kDone) continue;
    return "thread " + std::to_string(k) + ": it waits at a " +
           (fibers[k].state == Fiber::kAtBarrier ? "barrier" : "shuffle") +
           " that not all its threads reach";
  }
  return "";
}

}  // namespace

void Fault(const char* format, ...) {
  const int length = std::snprintf(fault, sizeof fault, "thread %u: ", threadIdx.x);
  va_list values;
  va_start(values, format);
  std::vsnprintf(fault + length, sizeof fault - length, format, values);
  va_end(values);
  _longjmp(host, 1);
}

std::string RunBlock(const Kernel& kernel, Random& random) {
  const int threads = blockDim.x;
  while (fiber_count < threads) AddFiber();
  for (int k = 0; k < threads; ++k) fibers[k].started = false;
  std::fill_n(at_shuffle, threads, 0);
  at_barrier = 0;
  running = &kernel;
  order = &random;
  fault[0] = 0;
  runnable.clear();
  WakeByWarps();
  if (!_setjmp(host)) RunNext();
  return fault[0] ? fault : Unfinished();
}

}  // namespace normcheck::emulator

void __syncthreads(int line) { normcheck::emulator::Arrive(line); }

unsigned long long __shfl_xor_sync(unsigned mask, unsigned long long value, int lane_mask) {
  return normcheck::emulator::Shuffle(mask, value, lane_mask);
}
