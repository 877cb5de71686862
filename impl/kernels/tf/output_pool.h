// Memory for large CPU outputs. malloc returns such blocks to the system, and the page faults of a
// fresh one cost more than the kernel that fills it. So freed blocks are kept, up to a cap.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <list>
#include <mutex>
#include <unordered_map>

#include "common.h"
#include "tensorflow/core/framework/allocator.h"

namespace normcheck {

class OutputPool final : public tensorflow::Allocator {
 public:
  static constexpr size_t kHugePage = 2 << 20;

  // Null for a size that malloc serves as well.
  static OutputPool* For(size_t bytes) {
    static auto* const pool = new OutputPool;  // Never destroyed: a tensor can outlive any static.
    return bytes >= 2 * kHugePage ? pool : nullptr;
  }

  std::string Name() override { return "normcheck"; }

  // Page-aligned, whatever is asked. Null if there is no memory.
  void* AllocateRaw(size_t, size_t bytes) override {
    bytes = RoundUp(bytes, kHugePage);
    const std::lock_guard<std::mutex> lock(mutex_);
    // The latest comes first: it is the likeliest to be in cache.
    for (auto block = idle_.begin(); block != idle_.end(); ++block) {
      if (const size_t size = sizes_.at(*block); size >= bytes && size <= bytes + bytes / 4) {
        void* const found = *block;
        idle_.erase(block);
        idle_bytes_ -= size;
        return found;
      }
    }
    void* fresh = Map(bytes);
    if (!fresh) {
      TrimTo(0);
      fresh = Map(bytes);
    }
    if (fresh) sizes_[fresh] = bytes;
    return fresh;
  }

  void DeallocateRaw(void* block) override {
    const std::lock_guard<std::mutex> lock(mutex_);
    const size_t size = sizes_.at(block);
    idle_.insert(size > cap_ ? idle_.end() : idle_.begin(), block);  // The end goes first.
    idle_bytes_ += size;
    TrimTo(cap_);
  }

 private:
  OutputPool() {
    const char* const given = std::getenv("NORMCHECK_KEPT_MIB");
    cap_ = (given && *given ? std::strtoull(given, nullptr, 10) : 256) << 20;
  }

  static void* Map(size_t bytes) {
    void* const mapped = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return nullptr;
    const size_t before = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
    char* const block = static_cast<char*>(mapped) + before;
    if (before) munmap(mapped, before);
    munmap(block + bytes, kHugePage - before);
    madvise(block, bytes, MADV_HUGEPAGE);  // One fault for 2 MiB, where the system allows it.
    return block;
  }

  void TrimTo(size_t most) {
    for (; idle_bytes_ > most; idle_.pop_back()) {
      const size_t size = sizes_.extract(idle_.back()).mapped();
      munmap(idle_.back(), size);
      idle_bytes_ -= size;
    }
  }

  std::mutex mutex_;
  std::unordered_map<void*, size_t> sizes_;  // Of every block, in use or idle.
  std::list<void*> idle_;
  size_t idle_bytes_ = 0, cap_;
};

}  // namespace normcheck
