// The options that give each score a number of its own: the mask, the bias and dropout.
//
// Each writes a row: the numbers of one query for some consecutive keys. A row is padded to whole
// vectors, and its padding may be overwritten.
#ifndef UNIFIED_OPS_CPU_ATTENTION_OPTIONS_H_
#define UNIFIED_OPS_CPU_ATTENTION_OPTIONS_H_

#include "rows.h"

namespace {

// The score of a key that a query does not see.
template <class C>
constexpr C kHidden = -__builtin_inff();

// How many of some scores the mask shows. kSome is always a safe answer.
enum class Shown { kNone, kSome, kAll };

// A tensor, or none, broadcast to [batch, heads, queries, keys].
class Broadcast {
 public:
  explicit Broadcast(const std::optional<uo::Tensor>& tensor) : is_given_(tensor.has_value()) {
    if (!tensor) return;
    data_ = static_cast<const char*>(tensor->raw_data());
    for (int d = -1; d >= -tensor->ndim(); --d) {
      steps_[4 + d] = tensor->size(d) == 1 ? 0 : tensor->stride(d) * tensor->element_size();
    }
  }

  explicit operator bool() const { return is_given_; }
  int64_t head_step() const { return steps_[1]; }
  int64_t key_step() const { return steps_[3]; }
  const char* at(Place query, int64_t key) const {
    return data_ + query.batch * steps_[0] + query.head * steps_[1] + query.position * steps_[2] +
           key * steps_[3];
  }

 private:
  bool is_given_;
  const char* data_ = nullptr;
  int64_t steps_[4] = {};  // In bytes.
};

// A bias or sinks may be float32 beside queries of any dtype.
template <class C>
Reader<C> reader_for(const std::optional<uo::Tensor>& tensor) {
  Reader<C> found = nullptr;
  if (!tensor) return found;
  uo::dispatch(uo::kFloats, tensor->dtype(), [&](auto zero) {
    using T = decltype(zero);
    if constexpr (std::is_same_v<uo::Compute<T>, C> || std::is_same_v<T, float>) {
      found = read_as<T, C>;
    }
  });
  return found;
}

// The mask and the bias as one term for each score: the bias or 0, and kHidden where the mask
// hides.
template <class C>
class Terms {
 public:
  explicit Terms(const uo::attending::Operands& given)
      : mask_(given.mask), bias_(given.bias), read_bias_(reader_for<C>(given.bias)) {}

  explicit operator bool() const { return mask_ || bias_; }

  __attribute__((noinline)) void read(Place query, int64_t key, int64_t count, C* row) const {
    if (bias_) read_bias_(bias_.at(query, key), bias_.key_step(), count, row);
    if (!mask_) return;
    const int8_t* const attends = reinterpret_cast<const int8_t*>(mask_.at(query, key));
    const int64_t step = mask_.key_step();
    int64_t j = 0;
    for (; step == 1 && j + uo::kLanes<C> <= count; j += uo::kLanes<C>) {
      const V term = bias_ ? uo::load(row + j) : V{};
      uo::store(row + j, uo::load<C>(attends + j) != 0 ? term : uo::splat<V>(kHidden<C>));
    }
    for (; j < count; ++j) {
      const C choices[] = {kHidden<C>, bias_ ? row[j] : 0};  // A branch would be unpredictable.
      row[j] = choices[attends[j * step] != 0];
    }
  }

  bool has_bias() const { return bool(bias_); }
  // Whether the mask is the same for all heads.
  bool is_shared_by_heads() const { return mask_.head_step() == 0; }

  // How many of `count` keys from `key` on the mask shows to a query.
  Shown shown(Place query, int64_t key, int64_t count) const {
    if (!mask_) return Shown::kAll;
    if (mask_.key_step() != 1) return Shown::kSome;
    const char* const attends = mask_.at(query, key);
    constexpr uint64_t kOnes = 0x0101010101010101;
    uint64_t any = 0, all = kOnes;
    int64_t j = 0;
    for (uint64_t eight; j + 8 <= count; j += 8) {
      __builtin_memcpy(&eight, attends + j, 8);
      any |= eight, all &= eight;
    }
    for (; j < count; ++j) any |= attends[j] != 0, all &= attends[j] ? kOnes : 0;
    return any == 0 ? Shown::kNone : all == kOnes ? Shown::kAll : Shown::kSome;
  }

  // Adds a vector of terms to a vector of scores. A hidden key stays hidden if its score is NaN.
  static UO_INLINE void add(const C* terms, C* scores) {
    const V term = uo::load(terms);
    uo::store(scores, term == kHidden<C> ? term : uo::load(scores) + term);
  }

 private:
  using V = uo::Vec<C>;

  Broadcast mask_, bias_;
  Reader<C> read_bias_;
};

// A factor for each weight: 0 if it is dropped, and 1 / (1 - probability) if it is kept.
//
// The random number of a weight depends only on its index in [batch, heads, queries, keys], as in
// the reference. So the backward draws the same numbers again, and nothing is stored.
template <class C>
class Dropout {
 public:
  explicit Dropout(const uo::attending::Operands& given)
      : generator_(given.generator),
        is_given_(given.dropout != 0),
        probability_(given.dropout),
        gain_(given.dropout < 1 ? 1 / (1 - given.dropout) : 0),
        heads_(given.q.size(1)),
        queries_(given.q.size(2)),
        keys_(given.k.size(2)) {}

  explicit operator bool() const { return is_given_; }

  // `count` is at most Rows<C>::kMostInBlock.
  __attribute__((noinline)) void read(Place query, int64_t key, int64_t count, C* row) const {
    const uint64_t first =
        ((query.batch * heads_ + query.head) * queries_ + query.position) * keys_ + key;
    // Philox gives blocks of four numbers, and `first` may lie inside one.
    const int64_t skipped = first % 4;
    C factors[round_up(Rows<C>::kMostInBlock + 3, 4 * kBlocks)];
    const float probability = probability_;
    const C gain = gain_;
    for (int64_t done = 0; done < skipped + count; done += 4 * kBlocks) {
      uint32_t bits[4][kBlocks];
      generator_.fill(bits, first / 4 + done / 4);
      C* const to = factors + done;
      for (int b = 0; b < kBlocks; ++b) {
#pragma GCC unroll 4
        for (int j = 0; j < 4; ++j) {
          to[4 * b + j] = uo::Generator::fraction(bits[j][b]) >= probability ? gain : 0;
        }
      }
    }
    std::copy_n(factors + skipped, count, row);
  }

 private:
  static constexpr int kBlocks = 32;

  uo::Generator generator_;
  bool is_given_;
  float probability_;
  C gain_;
  uint64_t heads_, queries_, keys_;
};

// Converts between rows, one for each column of a tile, and the tile, which has a row for each key.
template <class C>
class Transposer {
 public:
  // With `is_used` false it takes no memory.
  Transposer(bool is_used, int64_t columns)
      : rows_(is_used ? kLanes : 0, kKeys), tile_(is_used ? kKeys : 0, columns) {}

  // Calls `read(c, row)` for each of `width` columns, and gives a tile of their `count` numbers.
  template <class Read>
  const Matrix<C>& gather(int64_t width, int64_t count, const Read& read) {
    for (int64_t c = 0; c < width; c += kLanes) {
      for (int64_t i = 0; i < std::min(kLanes, width - c); ++i) read(c + i, rows_[i]);
      for (int64_t j = 0; j < count; j += kLanes) {
        transpose_square(rows_[0] + j, rows_.stride(), tile_[j] + c, tile_.stride());
      }
    }
    return tile_;
  }

  // Calls `use(c, row)` for each of `width` columns of `tile`, whose rows fill whole squares.
  template <class Use>
  void scatter(const Matrix<C>& tile, int64_t width, int64_t count, const Use& use) {
    for (int64_t c = 0; c < width; c += kLanes) {
      for (int64_t j = 0; j < count; j += kLanes) {
        transpose_square(tile[j] + c, tile.stride(), rows_[0] + j, rows_.stride());
      }
      for (int64_t i = 0; i < std::min(kLanes, width - c); ++i) use(c + i, rows_[i]);
    }
  }

 private:
  static constexpr int64_t kLanes = uo::kLanes<C>, kKeys = Rows<C>::kMostInBlock;
  static_assert(kKeys % kLanes == 0);

  Matrix<C> rows_, tile_;
};

}  // namespace

#endif  // UNIFIED_OPS_CPU_ATTENTION_OPTIONS_H_
