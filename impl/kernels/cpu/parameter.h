// gamma or beta. An absent one reads as the same neutral value at every index, so that one loop
// serves both cases.
#pragma once

#include "cpu/simd.h"

namespace normcheck::cpu {

template <class P>
class Parameter {
  static constexpr int64_t lanes = kLanes<Real<P>>;

 public:
  static Parameter OrOnes(const void* given) {
    static const Pair ones(1);
    return Parameter(given, ones);
  }
  static Parameter OrZeros(const void* given) {
    static const Pair zeros(-0.0f);  // Adding +0 would turn -0 into +0.
    return Parameter(given, zeros);
  }

  // The address of a vector, or with FirstOfPair of two.
  template <class Extent>
  HWY_INLINE const P* At(int64_t i, Extent) const {
    // So a pair computes one address.
    constexpr int64_t kBefore = std::is_same_v<Extent, SecondOfPair> ? lanes : 0;
    return base_ + ((i - kBefore) & mask_) + kBefore;
  }

  HWY_INLINE Parameter From(int64_t begin) const {
    Parameter rest = *this;
    rest.base_ = At(begin, Whole());
    return rest;
  }

 private:
  struct Pair {
    explicit Pair(float value) { std::fill_n(values, 2 * lanes, hwy::ConvertScalarTo<P>(value)); }
    P values[2 * lanes];
  };

  Parameter(const void* given, const Pair& neutral)
      : base_(given ? static_cast<const P*>(given) : neutral.values), mask_(given ? -1 : 0) {}

  const P* base_;
  int64_t mask_;
};

}  // namespace normcheck::cpu
