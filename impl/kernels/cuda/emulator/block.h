// Runs the threads of one block, each on a fiber.
#pragma once

#include <random>
#include <string>

#include "cuda/emulator/cuda.h"

namespace normcheck::emulator {

constexpr int kMostThreads = 1024;

using Random = std::minstd_rand;

// Runs block blockIdx. Returns what went wrong, or an empty string.
std::string RunBlock(const Kernel& kernel, Random& random);

// Called by a thread: ends its block with this message.
[[noreturn]] __attribute__((format(printf, 1, 2))) void Fault(const char* format, ...);

}  // namespace normcheck::emulator
