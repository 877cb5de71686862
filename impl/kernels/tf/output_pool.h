// Memory for large CPU outputs. malloc returns such blocks to the system, and the page faults of a
// fresh one cost more than the kernel that fills it. So freed blocks are kept, up to a cap. Some
// more are lent to the system, which takes their pages as soon as it needs them.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <list>
#include <mutex>
#include <unordered_map>

#include "cpu/kernels.h"
#include "tensorflow/core/framework/allocator.h"

namespace normcheck {

class OutputPool {
 public:
  // Null for a size that malloc serves as well; in a model, pooling those is up to 8% slower.
  // With `reads`, it is for that pass's y or dx.
  static tensorflow::Allocator* For(size_t bytes, const Norm& norm, const NormReads* reads) {
    if (bytes < 2 * kHugePage) return nullptr;
    static auto* const pool = new OutputPool;  // Never destroyed: a tensor can outlive any static.
    return &pool->by_offset_[reads ? cpu::OutputOffset(norm, *reads) / cpu::kLineBytes : 0];
  }

 private:
  static constexpr size_t kHugePage = 2 << 20;

  // Gives memory that starts `offset` bytes into a block, whatever alignment is asked.
  struct AtOffset final : tensorflow::Allocator {
    std::string Name() override { return "normcheck"; }
    void* AllocateRaw(size_t, size_t bytes) override {
      char* const block = static_cast<char*>(pool->Allocate(bytes));
      return block ? block + offset : nullptr;
    }
    void DeallocateRaw(void* memory) override { pool->Free(static_cast<char*>(memory) - offset); }

    OutputPool* pool;
    size_t offset;
  };

  // Null if there is no memory. A byte that has not been written since may change at any time.
  void* Allocate(size_t bytes) {
    bytes = RoundUp(bytes, kHugePage);
    const std::lock_guard<std::mutex> lock(mutex_);
    for (Shelf* shelf : {&kept_, &lent_}) {
      if (void* const found = Take(*shelf, bytes)) return found;
    }
    Empty(lent_);  // So lending never raises the peak.
    void* fresh = Map(bytes);
    if (!fresh) {
      Empty(kept_);
      fresh = Map(bytes);
    }
    if (fresh) sizes_[fresh] = bytes;
    return fresh;
  }

  void Free(void* block) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (sizes_.at(block) > kept_.cap) return Lend(block);
    Put(kept_, block);
    while (kept_.bytes > kept_.cap) Lend(TakeOldest(kept_));
  }

  struct Shelf {
    size_t cap;
    size_t bytes = 0;
    std::list<void*> blocks;  // The latest comes first: it is the likeliest to be in cache.
  };

  OutputPool() {
    for (size_t k = 0; k < by_offset_.size(); ++k) {
      by_offset_[k].pool = this;
      by_offset_[k].offset = k * cpu::kLineBytes;
    }
    if (const char* const given = std::getenv("NORMCHECK_KEPT_MIB"); given && *given) {
      kept_.cap = std::strtoull(given, nullptr, 10) << 20;
      lent_.cap = 0;
    }
  }

  // A block has room for its offset in one more small page, which its size and the caps leave out.
  static size_t WithRoom(size_t bytes) { return bytes + getpagesize(); }

  static void* Map(size_t bytes) {
    bytes = WithRoom(bytes);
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

  void Unmap(void* block) { munmap(block, WithRoom(sizes_.extract(block).mapped())); }

  void Lend(void* block) {
    const size_t size = sizes_.at(block);
    const bool lent = lent_.bytes + size <= lent_.cap && madvise(block, size, MADV_FREE) == 0;
    lent ? Put(lent_, block) : Unmap(block);
  }

  void Put(Shelf& shelf, void* block) {
    shelf.blocks.push_front(block);
    shelf.bytes += sizes_.at(block);
  }

  void* Take(Shelf& shelf, size_t bytes) {
    for (void* const block : shelf.blocks) {
      if (const size_t size = sizes_.at(block); size >= bytes && size <= bytes + bytes / 4) {
        shelf.blocks.remove(block);
        shelf.bytes -= size;
        return block;
      }
    }
    return nullptr;
  }

  void* TakeOldest(Shelf& shelf) {
    void* const block = shelf.blocks.back();
    shelf.blocks.pop_back();
    shelf.bytes -= sizes_.at(block);
    return block;
  }

  void Empty(Shelf& shelf) {
    while (!shelf.blocks.empty()) Unmap(TakeOldest(shelf));
  }

  std::array<AtOffset, cpu::kAliasBytes / cpu::kLineBytes> by_offset_;
  std::mutex mutex_;
  std::unordered_map<void*, size_t> sizes_;  // Of every block, in use or not.
  Shelf kept_{size_t{256} << 20}, lent_{size_t{4} << 30};
};

}  // namespace normcheck
