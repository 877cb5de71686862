// The CPU kernels. They take plain pointers of any alignment, and leave threads and memory to
// the caller. Their tasks are cut by the shape alone, so no result depends on the thread count.
#pragma once

#include <cstddef>
#include <functional>

#include "common.h"

namespace normcheck::cpu {

// Calls task(0) to task(count - 1) in any order, on any threads, and returns when all are done.
// All those threads must treat subnormal numbers alike.
using Task = std::function<void(int64_t)>;
using RunTasks = std::function<void(int64_t count, const Task& task)>;

void NormForward(const Norm& norm, const ForwardBuffers& buffers, const RunTasks& run);

size_t NormBackwardScratchBytes(const Norm& norm);
// `scratch` is aligned to 64 bytes.
void NormBackward(const Norm& norm, const BackwardBuffers& buffers, void* scratch,
                  const RunTasks& run);

// Where y or dx is written fastest: a multiple of kLineBytes, below kAliasBytes, from the start
// of a page. No result depends on it.
constexpr size_t kLineBytes = 64, kAliasBytes = 4096;
size_t OutputOffset(const Norm& norm, const NormReads& reads);

// Fills in the `wanted` value, or with kAllReductions every value and both counts.
Summary Reduce(const void* x, DType dtype, int64_t count, bool abs, Reduction wanted,
               const RunTasks& run);

}  // namespace normcheck::cpu
