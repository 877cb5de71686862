/* LayerNorm over the rows of a contiguous float matrix. c_kernel.py makes a candidate of it. */
#include <math.h>
#include <stddef.h>

void layer_norm(const float *x, const float *gamma, const float *beta, float *y, size_t rows,
                size_t width, double epsilon) {
  for (size_t row = 0; row < rows; ++row, x += width, y += width) {
    double mean = 0, variance = 0;
    for (size_t i = 0; i < width; ++i) mean += x[i];
    mean /= width;
    for (size_t i = 0; i < width; ++i) variance += (x[i] - mean) * (x[i] - mean);
    const double r = 1 / sqrt(variance / width + epsilon);
    for (size_t i = 0; i < width; ++i) {
      y[i] = (float)((x[i] - mean) * r * (gamma ? gamma[i] : 1) + (beta ? beta[i] : 0));
    }
  }
}
