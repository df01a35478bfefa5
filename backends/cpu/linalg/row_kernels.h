#pragma once

#include <span>

#include "backends/cpu/linalg/blas.h"

/// The inner loops of the orthogonal factorisations, on one thread. Every vector that they work on is a contiguous row.
namespace modelrun::cpu {

/// A series of Householder reflections I - scale v v^H. Row i of `vectors` holds v after column i, where v is 1. Before
/// that column v is 0.
template <class T>
struct Reflectors {
  StridedMatrix<T> vectors;
  const T* scales;
};

/// The rows that reflect_rows() takes together. Shares that are cut at its multiples round as the whole would.
inline constexpr int64_t kReflectedRows = 4;

/// Multiplies each row, as a column vector, by the product of the reflections from `begin` to `end`, or by its adjoint.
void reflect_rows(const Reflectors<double>& q, int64_t begin, int64_t end, bool adjoint,
                  const StridedMatrix<double>& rows);
void reflect_rows(const Reflectors<Complex>& q, int64_t begin, int64_t end, bool adjoint,
                  const StridedMatrix<Complex>& rows);

/// target += factor * source.
void add_multiple(double* target, double factor, const double* source, int64_t count);
void add_multiple(Complex* target, Complex factor, const Complex* source, int64_t count);

/// A -= v w^H + w v^H, and then product += A u, in one pass over a Hermitian A.
template <class T>
struct HermitianUpdate {
  /// Row i holds A's column i from the diagonal on.
  StridedMatrix<T> columns;
  const T* v;
  const T* w;
  const T* u;
  T* product;
};

/// Takes the columns from `begin` to `end`.
void update_hermitian(const HermitianUpdate<double>& update, int64_t begin, int64_t end);
void update_hermitian(const HermitianUpdate<Complex>& update, int64_t begin, int64_t end);

/// Replaces rows x and y by cosine x + sine y and cosine y - sine x.
struct Rotation {
  int32_t x;
  int32_t y;
  double cosine;
  double sine;
};

/// Quickest where a rotation's x is the y of the one before.
void rotate_rows(std::span<const Rotation> rotations, const StridedMatrix<double>& rows);

}  // namespace modelrun::cpu
