// Where in a page a large output should start. A core matches a load against the stores before it
// by the low 12 bits of their addresses. An input that trails the output by a line or two in those
// bits waits for stores that are not its own, and on Ice Lake then takes up to twice the time.

#include "cpu/kernels.h"
#include "cpu/narrow_rows.h"

namespace normcheck::cpu {
namespace {

// The time added, in percent, by an input at that address when the output is at zero.
int Penalty(uintptr_t address) {
  constexpr int kFromFourLinesBehind[] = {2, 6, 25, 100, 10, 6, 3, 1};
  const size_t index = (address / kLineBytes + 4) % (kAliasBytes / kLineBytes);
  return index < std::size(kFromFourLinesBehind) ? kFromFourLinesBehind[index] : 0;
}

}  // namespace

size_t OutputOffset(const Norm& norm, const NormReads& reads) {
  size_t row_bytes = 0;
  int64_t rows_ahead = 1;  // Of the row that is measured, over the one that is written.
  WithTypesOf(norm, [&](auto centre, auto t, auto) {
    row_bytes = norm.width * sizeof(t);
    if (sizeof(t) < sizeof(double) && norm.width <= kMostNarrowWidth) {
      rows_ahead = reads.dy ? NarrowRows<centre, 2 + 2 * centre>::kRows
                            : NarrowRows<centre, 1 + centre>::kRows;
    }
  });
  const auto penalty_at = [&](size_t offset) {
    constexpr int kSampledRows = 4;  // A parameter meets each row at another distance.
    int sum = 0;
    for (const void* matrix : {reads.x, reads.dy}) {
      const uintptr_t start = reinterpret_cast<uintptr_t>(matrix) - offset;
      if (matrix) sum += kSampledRows * (Penalty(start) + Penalty(start + rows_ahead * row_bytes));
    }
    for (const void* parameter : {reads.gamma, reads.beta}) {
      const uintptr_t start = reinterpret_cast<uintptr_t>(parameter) - offset;
      for (int row = 0; parameter && row < kSampledRows; ++row) {
        sum += Penalty(start - row * row_bytes);
      }
    }
    return sum;
  };
  size_t best = 0;
  int least = penalty_at(0);
  for (size_t offset = kLineBytes; offset < kAliasBytes && least > 0; offset += kLineBytes) {
    if (const int penalty = penalty_at(offset); penalty < least) best = offset, least = penalty;
  }
  return best;
}

}  // namespace normcheck::cpu
