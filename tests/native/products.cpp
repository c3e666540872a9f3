// uo::multiply on random shapes, types and strides, against sums in double.
//
// The first argument is the number of products. Each lies in memory of exactly its own size.
#include <unified_ops/product.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <random>
#include <vector>

namespace {

using uo::Matrix;
enum Layout { kDenseRows, kDenseColumns, kSpread };

std::mt19937 random_bits(1);

template <class T>
T one_of(std::initializer_list<T> choices) {
  return choices.begin()[random_bits() % choices.size()];
}

template <class Body>
void as_stored(UoDType dtype, Body body) {
  uo::dispatch(uo::kFloats | uo::Types<int8_t, int32_t>{}, dtype, body);
}

double value_at(const Matrix& matrix, int64_t row, int64_t column) {
  const char* place = matrix.address(row, column);
  if (matrix.dtype == UO_INT4) {
    const int index = (matrix.packs_columns ? row : column) % 8;
    const int nibble = place[index / 2] >> 4 * (index % 2) & 15;
    return nibble < 8 ? nibble : nibble - 16;
  }
  double value = 0;
  as_stored(matrix.dtype, [&](auto zero) {
    value =
        static_cast<uo::Compute<decltype(zero)>>(*reinterpret_cast<const decltype(zero)*>(place));
  });
  return value;
}

class Matrices {
 public:
  Matrix make(UoDType dtype, int64_t rows, int64_t columns, Layout layout) {
    if (layout == kDenseColumns) return make(dtype, columns, rows, kDenseRows).transposed();
    if (dtype == UO_INT4) return make(UO_INT32, rows, columns / 8, layout).as_int4();
    Matrix matrix;
    matrix.dtype = dtype;
    matrix.rows = rows;
    matrix.columns = columns;
    matrix.column_step = layout == kSpread ? 2 : 1;
    matrix.row_step = columns * matrix.column_step;
    matrix.data = memory_.emplace_back(rows * matrix.row_step * matrix.item_size()).data();
    as_stored(dtype, [&](auto zero) {
      using T = decltype(zero);
      for (int64_t i = 0; i < rows * matrix.row_step; ++i) {
        const uint32_t bits = random_bits();
        if constexpr (std::is_integral_v<T>) {
          static_cast<T*>(matrix.data)[i] =
              static_cast<T>(bits % 5 ? bits >> 3 | bits << 29 : 0x80);
        } else {
          static_cast<T*>(matrix.data)[i] = static_cast<float>(bits % 2001) / 1000 - 1;
        }
      }
    });
    return matrix;
  }

 private:
  std::deque<std::vector<char>> memory_;
};

uo::Product random_product(Matrices& made) {
  int64_t rows, inner, columns;
  do {
    rows = one_of({0, 1, 1, 2, 3, 5, 8, 9, 17, 40, 70, 270});
    inner = one_of({0, 1, 7, 8, 64, 72, 130, 256, 576, 1100, 4200});
    columns = one_of({0, 1, 8, 24, 33, 64, 104, 136, 520});
  } while (rows * inner * columns > 300000 || inner * columns > 100000);
  const auto left = one_of<UoDType>({UO_FLOAT32, UO_BFLOAT16, UO_FLOAT16, UO_FLOAT64, UO_INT8});
  const bool is_exact = left == UO_INT8;
  const UoDType right = is_exact ? left : one_of<UoDType>({left, UO_INT8, UO_INT4});
  const UoDType real = is_exact ? UoDType{UO_FLOAT32} : left;
  const auto any_layout = [] {
    return one_of({kDenseRows, kDenseRows, kDenseColumns, kDenseColumns, kSpread});
  };
  const Layout layout = any_layout();
  if (right == UO_INT4) (layout == kDenseColumns ? inner : columns) &= -8;
  uo::Product product{made.make(left, rows, inner, any_layout()),
                      made.make(right, inner, columns, layout),
                      made.make(real, rows, columns, kDenseRows)};
  if (random_bits() % 2) product.bias = made.make(real, 1, columns, any_layout());
  if (random_bits() % 3 == 0) product.row_scale = made.make(real, rows, 1, any_layout());
  if (right != UO_INT8 && right != UO_INT4) return product;
  product.group_size = is_exact ? 0 : one_of({0, 5, 24, 32, 64, 128});
  const int64_t groups = product.group_size ? uo::ceil_div(inner, product.group_size) : 1;
  product.scale = made.make(real, groups, columns, one_of({layout, any_layout()}));
  if (!is_exact && random_bits() % 4 == 0)
    product.offset = made.make(real, groups, columns, any_layout());
  return product;
}

bool is_right(const uo::Product& p, int64_t row, int64_t column) {
  double sum = 0, size = 1;
  for (int64_t i = 0; i < p.left.columns; ++i) {
    const int64_t group = p.group_size ? i / p.group_size : 0;
    double term = value_at(p.right, i, column) + (p.offset ? value_at(p.offset, group, column) : 0);
    term *= value_at(p.left, row, i) * (p.scale ? value_at(p.scale, group, column) : 1);
    sum += term;
    size += std::abs(term) + (p.right.dtype == UO_INT4);
  }
  if (p.left.dtype == UO_INT8) size = 1 + std::abs(sum);  // Only the scales round.
  sum *= p.row_scale ? value_at(p.row_scale, row, 0) : 1;
  sum += p.bias ? value_at(p.bias, 0, column) : 0;
  const UoDType dtype = p.result.dtype;
  const double last_place = dtype == UO_BFLOAT16 ? 0x1p-8 : dtype == UO_FLOAT16 ? 0x1p-11 : 0;
  const double allowed = last_place * std::abs(sum) + (dtype == UO_FLOAT64 ? 1e-14 : 1e-6) * size;
  return std::abs(value_at(p.result, row, column) - sum) <= allowed;
}

void multiply_on(int32_t threads, const uo::Product& product) {
  UoCall call{};
  call.struct_size = sizeof call;
  call.num_threads = threads;
  call.parallel = [](const UoCall*, int32_t count, UoTask task, void* closure) {
    for (int32_t i = 0; i < count; ++i) task(closure, i);
  };
  uo::multiply(uo::Context(&call), product);
}

}  // namespace

int main(int, char** arguments) {
  for (int left = std::atoi(arguments[1]); left > 0; --left) {
    Matrices made;
    const uo::Product product = random_product(made);
    const Matrix& result = product.result;
    uo::Product again = product;
    again.result = made.make(result.dtype, result.rows, result.columns, kDenseRows);
    multiply_on(1, product);
    multiply_on(5, again);
    const int64_t count = result.rows * result.columns;
    bool holds = !count || !std::memcmp(result.data, again.result.data, count * result.item_size());
    // Every element of a small result, and a spread of those of a large one, with the last.
    for (int64_t i = count - 1; i >= 0 && holds; i -= 1 + count / 211) {
      holds = is_right(product, i / result.columns, i % result.columns);
    }
    if (holds) continue;
    std::fprintf(stderr, "wrong: %s[%d, %d] by %s[%d], in groups of %d, with %d products left\n",
                 uo::dtype_name(product.left.dtype), int(result.rows), int(product.left.columns),
                 uo::dtype_name(product.right.dtype), int(result.columns), int(product.group_size),
                 left);
    return 1;
  }
}
