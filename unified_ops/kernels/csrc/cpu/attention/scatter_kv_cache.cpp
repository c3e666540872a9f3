// scatter_kv_cache.
#include "../common/copier.h"
#include "../common/indices.h"

namespace {

// Copies tokens from [tokens, heads, width] to [blocks, block_size, heads, width], at any strides.
class Writer {
 public:
  Writer(const uo::Tensor& rows, const uo::Tensor& cache)
      : from_(static_cast<const char*>(rows.raw_data())),
        to_(static_cast<char*>(cache.raw_data())),
        size_(rows.element_size()),
        block_size_(cache.size(1)),
        heads_(rows.size(1)),
        width_(rows.size(2)) {
    for (int d = 0; d < 3; ++d) from_step_[d] = rows.stride(d) * size_;
    for (int d = 0; d < 4; ++d) to_step_[d] = cache.stride(d) * size_;
    if (from_step_[1] == width_ * from_step_[2] && to_step_[2] == width_ * to_step_[3]) {
      width_ *= std::exchange(heads_, 1);
    }
  }

  void write(int64_t token, int64_t slot, const Copier& copier) const {
    const int64_t place = slot / block_size_ * to_step_[0] + slot % block_size_ * to_step_[1];
    for (int64_t head = 0; head < heads_ && width_; ++head) {
      char* to = to_ + place + head * to_step_[2];
      const char* from = from_ + token * from_step_[0] + head * from_step_[1];
      if (to_step_[3] == size_ && from_step_[2] == size_) {
        copier.copy(to, from, width_ * size_);
      } else {
        uo::detail::copy_strided(to, to_step_[3], from, from_step_[2], width_, size_);
      }
    }
  }

 private:
  const char* from_;
  char* to_;
  int64_t size_, block_size_, heads_, width_;
  int64_t from_step_[3], to_step_[4];
};

void scatter_kv_cache(uo::Context& context, uo::Tensor key, uo::Tensor value, uo::Tensor key_cache,
                      uo::Tensor value_cache, uo::Tensor slots) {
  const Indices places =
      Indices("slots", slots).within(INT64_MIN, key_cache.size(0) * key_cache.size(1));
  const Writer keys(key, key_cache), values(value, value_cache);
  const int32_t threads = uo::threads_for(context, places.size(), 2 * key.size(1) * key.size(2));
  // A slot belongs to one thread, so that the last token for it wins.
  context.parallel(threads, [&](int32_t thread) {
    const Copier copier(context, 2 * (key.numel() + value.numel()) * key.element_size());
    for (int64_t token = 0; token < places.size(); ++token) {
      const int64_t slot = places[token];
      if (slot < 0 || slot % threads != thread) continue;
      keys.write(token, slot, copier);
      values.write(token, slot, copier);
    }
  });
}
UO_KERNEL(scatter_kv_cache, uo::kFloats, UO_INT8, uo::kStrided);

}  // namespace
