#include "staging.h"

#include <unified_ops/kernel/error.h>

#include <algorithm>

#include "layout.h"

namespace uo::runtime {

Staging::Staging(const Plan& plan, const UoValue* arguments)
    : plan_(plan), op_(*plan.op), given_(arguments), arguments_(arguments) {
  UoValue* staged = nullptr;
  for (int32_t i = 0; i < op_.num_parameters; ++i) {
    bool fits = true;
    bridge::each_tensor(given_ + i, 1, [&](const UoTensor& each) { fits &= !obstacle(i, each); });
    if (fits) continue;
    if (!staged) arguments_ = staged = arena_.copy(given_, op_.num_parameters);
    staged[i] = *bridge::map_tensors(arena_, given_ + i, 1, [&](UoTensor& tensor) {
      if (const char* reason = obstacle(i, tensor)) replace_by_copy(i, tensor, reason);
    });
  }
  if (!plan.hidden_arguments) return;
  if (!staged) arguments_ = staged = arena_.copy(given_, op_.num_parameters);
  count_ = 0;
  for (int32_t i = 0; i < op_.num_parameters; ++i) {
    if (!(plan.hidden_arguments >> i & 1)) staged[count_++] = staged[i];
  }
}

bool Staging::may_be_the_same(int32_t written, int32_t input) const {
  const auto& pairs = plan_.aliases;
  return op_.elementwise || std::count(pairs.begin(), pairs.end(), std::pair(written, input));
}

void Staging::write_back() const {
  for (const Copy& copy : copies_) {
    if (copy.mutated) copy_tensor(copy.original, copy.dense);
  }
}

const char* Staging::obstacle(int32_t index, const UoTensor& tensor) const {
  if (!tensor.data && bridge::numel(tensor)) {
    uo::fail(UO_VALUE_ERROR, "'%s' has no data", op_.exposed[index].name);
  }
  if (is_mutated(index) && may_overlap_itself(tensor)) {
    uo::fail(UO_VALUE_ERROR, "'%s' is written in place, but its elements share memory. Pass a copy",
             op_.exposed[index].name);
  }
  if (op_.mutated && overlaps_a_write(index, tensor)) return "overlaps a tensor that is written";
  if (!is_aligned(tensor)) return "is not aligned";
  if ((plan_.dense_arguments >> index & 1) && !is_dense(tensor)) return "is not dense";
  return nullptr;
}

bool Staging::overlaps_a_write(int32_t index, const UoTensor& tensor) const {
  bool overlaps = false;
  for (int32_t other = 0; other < op_.num_parameters; ++other) {
    if (!is_mutated(other)) continue;
    int own = other == index;  // Skip one match of a mutated tensor with itself.
    bridge::each_tensor(given_ + other, 1, [&](const UoTensor& written) {
      if (&tensor == &written && own > 0) return void(--own);
      if (!may_overlap(tensor, written)) return;
      const bool same = same_elements(tensor, written);
      if (!is_mutated(index)) return void(overlaps |= !(same && may_be_the_same(other, index)));
      if (same && own-- > 0) return;
      uo::fail(UO_VALUE_ERROR, "'%s' and '%s' are both written in place, but share memory",
               op_.exposed[index].name, op_.exposed[other].name);
    });
  }
  return overlaps;
}

void Staging::replace_by_copy(int32_t index, UoTensor& tensor, const char* reason) {
  if (tensor.device.type != UO_DEVICE_CPU || UO_DTYPE_BITS(tensor.dtype) < 8) {
    uo::fail(UO_VALUE_ERROR, "'%s' %s. Pass a copy", op_.exposed[index].name, reason);
  }
  Copy copy{tensor, tensor, is_mutated(index), nullptr};
  copy.memory.reset(new char[bridge::dense_bytes(tensor)]);
  copy.dense.data = copy.memory.get();
  copy.dense.strides = copy.dense.storage_shape = nullptr;
  copy.dense.storage_offset = 0;
  copy_tensor(copy.dense, tensor);
  tensor = copy.dense;
  copies_.push_back(std::move(copy));
}

}  // namespace uo::runtime
