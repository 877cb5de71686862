// Where in a page a large output should start. A core matches a load against the stores before it
// by the low 12 bits of their addresses. An input that trails the output by a line or two in those
// bits waits for stores that are not its own, and on Ice Lake then takes up to twice the time.

#include "cpu/kernels.h"
#include "cpu/narrow_rows.h"

namespace normcheck::cpu {
namespace {

// The time added, in percent, by an input that is so many lines behind the output, or ahead of it.
// A matrix can be held up by stores a dozen lines away, which is not seen of a parameter.
constexpr int kMatrixBehind[] = {100, 25, 10, 10, 10, 8, 6, 5, 4, 4, 3, 2};
constexpr int kParameterBehind[] = {100, 25, 6, 2};
constexpr int kLevelOrAhead[] = {10, 6, 3, 1};

// For an input at that address when the output is at zero.
template <size_t kReach>
int Penalty(uintptr_t address, const int (&when_behind)[kReach]) {
  constexpr size_t kLines = kAliasBytes / kLineBytes;
  const size_t ahead = address / kLineBytes % kLines, between = kLines - 1 - ahead;
  if (ahead < std::size(kLevelOrAhead)) return kLevelOrAhead[ahead];
  return between < kReach ? when_behind[between] : 0;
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
      for (const uintptr_t row : {start, start + rows_ahead * row_bytes}) {
        if (matrix) sum += kSampledRows * Penalty(row, kMatrixBehind);
      }
    }
    for (const void* parameter : {reads.gamma, reads.beta}) {
      const uintptr_t start = reinterpret_cast<uintptr_t>(parameter) - offset;
      for (int row = 0; parameter && row < kSampledRows; ++row) {
        sum += Penalty(start - row * row_bytes, kParameterBehind);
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
