// The least accurate reductions that level standard admits: one float32 chain over all of x.
#include <math.h>

float plain_sum(const float* x, long n) {
  float sum = 0;
  for (long i = 0; i < n; ++i) sum += x[i];
  return sum;
}

float divided_first_mean(const float* x, long n) {
  float mean = 0;
  for (long i = 0; i < n; ++i) mean += x[i] / n;
  return mean;
}

float running_mean(const float* x, long n) {
  float mean = 0;
  for (long i = 0; i < n; ++i) mean += (x[i] - mean) / (i + 1);
  return mean;
}

float weighted_mean(const float* x, long n) {
  float mean = 0;
  for (long i = 0; i < n; ++i) mean = mean * (1 - 1.0f / (i + 1)) + x[i] / (i + 1);
  return mean;
}

float refined_mean(const float* x, long n) {
  const float rough = plain_sum(x, n) / n;
  float rest = 0;
  for (long i = 0; i < n; ++i) rest += x[i] - rough;
  return rough + rest / n;
}

float around_first_mean(const float* x, long n) {
  float sum = 0;
  for (long i = 0; i < n; ++i) sum += x[i] - x[0];
  return x[0] + sum / n;
}

float running_variance(const float* x, long n) {
  float mean = 0, variance = 0;
  for (long i = 0; i < n; ++i) {
    const float step = x[i] - mean;
    mean += step / (i + 1);
    variance += (step * (x[i] - mean) - variance) / (i + 1);
  }
  return variance;
}

float two_pass_variance(const float* x, long n) {
  const float mean = plain_sum(x, n) / n;
  float squares = 0;
  for (long i = 0; i < n; ++i) squares += (x[i] - mean) * (x[i] - mean);
  return squares / n;
}

float welford_variance(const float* x, long n) {
  float mean = 0, squares = 0;
  for (long i = 0; i < n; ++i) {
    const float step = x[i] - mean;
    mean += step / (i + 1);
    squares += step * (x[i] - mean);
  }
  return squares / n;
}

float around_first_variance(const float* x, long n) {
  float sum = 0, squares = 0;
  for (long i = 0; i < n; ++i) sum += x[i] - x[0], squares += (x[i] - x[0]) * (x[i] - x[0]);
  return squares / n - (sum / n) * (sum / n);
}

float hypot_l2(const float* x, long n) {
  float norm = 0;
  for (long i = 0; i < n; ++i) norm = hypotf(norm, x[i]);
  return norm;
}

float from_moments_l2(const float* x, long n) {
  float sum = 0;
  for (long i = 0; i < n; ++i) sum += x[i] - x[0];
  const float mean = x[0] + sum / n;
  return sqrtf(n * (around_first_variance(x, n) + mean * mean));
}
