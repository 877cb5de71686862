// Calls every CPU kernel on buffers of exactly the right size, for the sanitizers to watch.
// It also checks that neither the order of the tasks, the alignment nor working in place
// changes a bit of any result.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <random>
#include <thread>
#include <vector>

#include "cpu/kernels.h"

namespace {

using namespace normcheck;
using Bytes = std::vector<unsigned char>;

constexpr std::align_val_t kLine{64};
constexpr size_t kSizes[] = {2, 2, 4, 8, 1, 1, 2, 4, 8, 1, 2, 4, 8};  // By DType.
size_t SizeOf(DType dtype) { return kSizes[static_cast<int>(dtype)]; }

// Ends where its allocation ends, and starts `shift` bytes into it.
class Buffer {
 public:
  Buffer(const Bytes& content, size_t shift)
      : memory_(static_cast<unsigned char*>(operator new(content.size() + shift, kLine))),
        shift_(shift),
        size_(content.size()) {
    std::copy(content.begin(), content.end(), data());
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { operator delete(memory_, kLine); }
  unsigned char* data() const { return memory_ + shift_; }
  void AppendTo(Bytes& all) const { all.insert(all.end(), data(), data() + size_); }

 private:
  unsigned char* memory_;
  size_t shift_, size_;
};

// Random bits: every magnitude, NaN and infinity. Tame ones have a fixed top byte, near 1.
Bytes RandomValues(int64_t count, DType dtype, bool tame) {
  static std::mt19937 random(0);
  Bytes bytes(count * SizeOf(dtype));
  for (size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = tame && (i + 1) % SizeOf(dtype) == 0 ? 0x3f | (random() & 0x80) : random();
  }
  return bytes;
}

void InOrder(int64_t count, const cpu::Task& task) {
  for (int64_t k = 0; k < count; ++k) task(k);
}

void BackwardsOnTwoThreads(int64_t count, const cpu::Task& task) {
  const auto every_second = [&](int64_t last) {
    for (int64_t k = last; k >= 0; k -= 2) task(k);
  };
  std::thread other(every_second, count - 2);
  every_second(count - 1);
  other.join();
}

void Require(bool holds, const char* what, int64_t a, int64_t b) {
  if (holds) return;
  std::printf("FAILED: %s, at %lld x %lld\n", what, static_cast<long long>(a), static_cast<long long>(b));
  std::exit(1);
}

void DriveNorm(const Norm& norm, bool with_parameters, bool tame) {
  const Bytes xs = RandomValues(norm.rows * norm.width, norm.dtype, tame);
  const Bytes dys = RandomValues(norm.rows * norm.width, norm.dtype, true);
  const Bytes ps = RandomValues(norm.width, norm.param_dtype, true);
  Bytes results[2];
  for (const int awkward : {0, 1}) {
    const size_t shift = awkward * SizeOf(norm.dtype), p_shift = awkward * SizeOf(norm.param_dtype);
    Buffer x(xs, shift), y(xs, shift), dy(dys, shift), dx(dys, shift);
    Buffer p(ps, p_shift), dgamma(ps, p_shift), dbeta(ps, p_shift);
    const void* parameter = with_parameters ? p.data() : nullptr;
    const cpu::RunTasks run = awkward ? BackwardsOnTwoThreads : InOrder;
    cpu::NormForward(norm, {(awkward ? y : x).data(), parameter, parameter, y.data()}, run);
    void* scratch = operator new(cpu::NormBackwardScratchBytes(norm), kLine);
    cpu::NormBackward(norm,
                      {(awkward ? dx : dy).data(), x.data(), parameter, dx.data(), dgamma.data(),
                       norm.centre ? dbeta.data() : nullptr},
                      scratch, run);
    operator delete(scratch, kLine);
    for (const Buffer* output : {&y, &dx, &dgamma, &dbeta}) output->AppendTo(results[awkward]);
  }
  Require(results[0] == results[1] || !tame, "the bits of a norm changed", norm.rows, norm.width);
}

void DriveReductions(DType dtype, int64_t count, bool tame) {
  const Bytes values = RandomValues(count, dtype, tame);
  const Buffer aligned(values, 0), shifted(values, SizeOf(dtype));
  for (int wanted = 0; wanted <= kAllReductions; ++wanted) {
    const auto reduction = static_cast<Reduction>(wanted);
    const Summary a = cpu::Reduce(aligned.data(), dtype, count, tame, reduction, InOrder);
    const Summary b = cpu::Reduce(shifted.data(), dtype, count, tame, reduction, BackwardsOnTwoThreads);
    Require(!std::memcmp(&a, &b, sizeof a), "the bits of a reduction changed", wanted, count);
  }
}

}  // namespace

int main() {
  std::vector<std::pair<int64_t, int64_t>> shapes = {
      {0, 5}, {5, 0}, {131, 257}, {300, 2049}, {9, 2050}, {3, 16385}, {9001, 9}};
  for (int64_t width = 1; width <= 70; ++width) shapes.push_back({1 + width % 11, width});
  int calls = 0;
  for (const DType dtype : {DType::kFloat32, DType::kBfloat16}) {
    for (const int64_t width : {64, 768, 800}) {  // Large enough to stream.
      DriveNorm({true, dtype, dtype, 6400000 / width + 3, width, 1e-5}, true, true);
    }
    const int64_t wide = (1 << 20) / SizeOf(dtype);  // Forward takes strips, of 16 rows at most.
    for (const int64_t rows : {1, 16, 17}) {
      DriveNorm({true, dtype, dtype, rows, wide + 3 * (rows == 1), 1e-5}, true, true);
    }
  }
  for (const auto& [rows, width] : shapes) {
    for (const bool tame : {true, false}) {
      for (int kind = 0; kind <= static_cast<int>(DType::kUint64); ++kind, ++calls) {
        const auto dtype = static_cast<DType>(kind);
        DriveReductions(dtype, rows * width, tame);
        for (int option = 0; option < 6 && dtype <= DType::kFloat64; ++option) {
          const DType param_dtype = option >= 4 && SizeOf(dtype) == 2 ? DType::kFloat32 : dtype;
          DriveNorm({option % 2 == 0, dtype, param_dtype, rows, width, tame ? 1e-5 : 0}, option >= 2, tame);
        }
      }
    }
  }
  std::printf("%d inputs driven\n", calls);
}
