// The plan cache: from a call's dtypes, shapes and attributes to what Python decided for them.
#include <memory>
#include <string_view>
#include <unordered_map>

#include "layout.h"
#include "runtime.h"
#include "shared.h"

namespace uo::runtime {
namespace {

// A call with fewer elements finishes before another thread could take the GIL.
constexpr double kLongElements = 32768;

// Everything that selects a plan. Strides are left out on the CPU, where a kernel either accepts
// them or gets a dense copy. On a device they are included, so that the planner can decide whether
// to copy: the tensor may be a whole KV cache or weight.
class Key {
 public:
  Key(const Op& op, const UoValue* arguments, uint64_t keyed) {
    add(reinterpret_cast<uintptr_t>(&op));
    add(keyed);
    for (int32_t i = 0; i < op.num_parameters; ++i) add(arguments[i], keyed >> i & 1);
  }

  std::string_view view() const {
    return {reinterpret_cast<const char*>(size_ > kInline ? spilled_.data() : words_), size_ * 8};
  }

 private:
  static constexpr size_t kInline = 96;

  void add(uint64_t word) {
    if (size_ < kInline) return void(words_[size_++] = word);
    if (size_++ == kInline) spilled_.assign(words_, words_ + kInline);
    spilled_.push_back(word);
  }

  void add(const UoValue& value, bool by_value) {
    const bool is_list = value.kind >= UO_INT_LIST;
    add(value.kind | uint64_t(is_list ? value.size : 0) << 8);
    if (value.kind == UO_TENSOR) {
      const UoTensor& tensor = *value.tensor;
      const bool has_strides = tensor.device.type != UO_DEVICE_CPU && !is_dense(tensor);
      add(tensor.dtype | uint64_t(tensor.ndim) << 16 | uint64_t(has_strides) << 31 |
          uint64_t(tensor.format) << 32);
      add(tensor.device.type | uint64_t(tensor.device.index) << 32);
      for (int32_t d = 0; d < tensor.ndim; ++d) add(tensor.shape[d]);
      for (int32_t d = 0; has_strides && d < tensor.ndim; ++d) add(tensor.strides[d]);
    } else if (value.kind == UO_LIST) {
      for (int32_t i = 0; i < value.size; ++i) add(value.items[i], by_value);
    } else if (by_value && value.kind == UO_STRING) {
      add_bytes(value.text, value.size);
    } else if (by_value && is_list) {
      add_bytes(value.ints, value.size * size_t{8});
    } else if (by_value && value.kind != UO_NONE) {
      add(value.i);
    }
  }

  void add_bytes(const void* bytes, size_t size) {
    add(size);
    for (size_t at = 0; at < size; at += 8) {
      uint64_t word = 0;
      std::memcpy(&word, static_cast<const char*>(bytes) + at, size - at < 8 ? size - at : 8);
      add(word);
    }
  }

  uint64_t words_[kInline];
  size_t size_ = 0;
  std::vector<uint64_t> spilled_;
};

// Two generations limit the memory. When the young one is full, the old one is dropped and the
// young one becomes old. A plan that is looked up moves to the young generation, and so survives.
class Cache {
 public:
  const Plan* find(std::string_view key) {
    auto found = young_.find(key);
    if (found == young_.end()) {
      auto node = old_.extract(key);
      if (!node) return nullptr;
      make_room();
      found = young_.insert(std::move(node)).position;
    }
    ++found->second->plan->references;
    return found->second->plan;
  }

  void insert(std::string_view key, const Plan* plan) {
    auto entry = std::make_unique<Entry>(key, plan);
    make_room();
    young_.try_emplace(entry->key, std::move(entry));
  }

  size_t size() const { return young_.size() + old_.size(); }
  void clear() { young_.clear(), old_.clear(); }

 private:
  static constexpr size_t kGeneration = 4096;

  struct Entry {
    Entry(std::string_view key, const Plan* plan) : key(key), plan(plan) { ++plan->references; }
    ~Entry() { release(plan); }
    const std::string key;
    const Plan* const plan;
  };

  void make_room() {
    if (young_.size() < kGeneration) return;
    old_.clear();
    old_.swap(young_);
  }

  std::unordered_map<std::string_view, std::unique_ptr<Entry>> young_, old_;
};

UoStatus make_plan(const Op& op, const UoValue* arguments, bool infer_only, const char* traced_in,
                   std::unique_ptr<Plan>& plan) {
  if (op.is_replaced) {
    return fail(UO_RUNTIME_ERROR,
                op.full_name +
                    ": uo.register(replace=True) has replaced this op since the graph that calls "
                    "it was made. Compile the graph again, or run the forward pass again");
  }
  if (!host()) return fail(UO_RUNTIME_ERROR, op.full_name + ": Python has shut down");
  plan.reset(new Plan{});
  plan->struct_size = sizeof(UoPlan);
  plan->op = &op;
  if (const UoStatus status = host()->plan(op, arguments, infer_only, traced_in, *plan))
    return status;
  if (!plan->kernel) return UO_OK;
  double elements = 0;
  for (int32_t i = 0; i < op.num_parameters; ++i) {
    bridge::each_tensor(arguments + i, 1, [&](const UoTensor& tensor) {
      if (!(op.on_host >> i & 1)) plan->device = tensor.device;
      elements += bridge::numel(tensor);
    });
  }
  bridge::each_tensor(plan->results, plan->num_results,
                      [&](const UoTensor& tensor) { elements += bridge::numel(tensor); });
  plan->flags = UO_PLAN_HAS_KERNEL | (elements >= kLongElements ? UO_PLAN_LONG : 0);
  return UO_OK;
}

// Asks Python for a plan, without reading or filling the cache.
UoStatus uncached(const UoOp* op, const UoValue* arguments, bool infer_only, const char* traced_in,
                  const UoPlan** result) noexcept try {
  std::unique_ptr<Plan> made;
  const UoStatus status =
      make_plan(*static_cast<const Op*>(op), arguments, infer_only, traced_in, made);
  if (status == UO_OK) *result = made.release();
  return status;
} catch (const std::bad_alloc&) {
  return fail(UO_MEMORY_ERROR, "out of memory");
}

}  // namespace

std::atomic<bool> is_tracing{false};

UoStatus plan(const UoOp* exposed, const UoValue* arguments, const UoPlan** result) noexcept try {
  const Op& op = *static_cast<const Op*>(exposed);
  const Key key(op, arguments, op.keyed.load(std::memory_order_relaxed));
  if ((*result = Shared<Cache>()->find(key.view()))) return UO_OK;
  // Python runs without the lock, so two threads may make the same plan. Either copy is correct.
  std::unique_ptr<Plan> made;
  if (const UoStatus status = make_plan(op, arguments, false, nullptr, made)) return status;
  Shared<Cache>()->insert(Key(op, arguments, op.keyed |= made->depends_on).view(), made.get());
  *result = made.release();
  return UO_OK;
} catch (const std::bad_alloc&) {
  return fail(UO_MEMORY_ERROR, "out of memory");
}

UoStatus plan_eager(const UoOp* op, const UoValue* arguments, const char* framework,
                    const UoPlan** result) noexcept {
  if (!is_tracing.load(std::memory_order_relaxed)) return plan(op, arguments, result);
  return uncached(op, arguments, false, framework, result);
}

UoStatus infer(const UoOp* op, const UoValue* arguments, const UoPlan** result) noexcept {
  return uncached(op, arguments, true, nullptr, result);
}

void release(const UoPlan* exposed) noexcept {
  const Plan* plan = static_cast<const Plan*>(exposed);
  if (plan && --plan->references == 0) delete plan;
}

size_t cached_plans() { return Shared<Cache>()->size(); }
void forget_plans() { Shared<Cache>()->clear(); }

}  // namespace uo::runtime
