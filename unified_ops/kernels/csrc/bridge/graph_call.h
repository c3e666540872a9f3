// A node of a MindSpore or Paddle graph. Its inputs and outputs are tensors, and one string encodes
// the rest of the call.
//
// adapters/common/graph_call.py writes the string and documents its format. The node's outputs are
// the op's results, then the new value of each tensor that the op mutates. If such an output uses
// the input's own buffer, the write is done in place.
#ifndef UNIFIED_OPS_BRIDGE_GRAPH_CALL_H_
#define UNIFIED_OPS_BRIDGE_GRAPH_CALL_H_

#include <algorithm>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "runtime_numbers.h"

// A device type for which the planner runs only inference. Unlike with `infer`, plans are cached.
#define UO_ANY_DEVICE "any"

namespace uo::bridge {

class GraphCall {
 public:
  using Shape = std::vector<int64_t>;

  // An input or an output. It is dense and in the plain format unless it says otherwise.
  struct Buffer {
    void* data;
    Shape shape;
    int32_t format = UO_FORMAT_PLAIN;
    Shape storage_shape = {};
    Shape strides = {};
    int64_t storage_offset = 0;
  };

  explicit GraphCall(const std::string& text) : text_(text), cursor_(text_.c_str()) {
    if (word() != "1") damaged("it comes from a newer version of unified_ops");
    op_ = &find_op(word().c_str());
    values_ = frame_.allocate<UoValue>(op_->num_parameters);
    for (int32_t i = 0; i < op_->num_parameters; ++i) {
      size_t input = num_inputs();
      read_argument(*op_->parameters[i], values_[i]);
      for (; input < num_inputs(); ++input) {
        if (has_flag(*op_, i, UO_PARAMETER_MUTATED)) written_inputs_.push_back(input);
        if (is_on_host(i)) host_inputs_.push_back(input);
        takes_numbers_ |= op_->parameters[i]->type != UO_TYPE_TENSOR;
      }
    }
    if (word() != "->") damaged("the op has other arguments now");
    while (*cursor_) output_dtypes_.push_back(std::strtoul(word().c_str(), nullptr, 16));
  }

  const UoOp& op() const { return *op_; }
  size_t num_inputs() const { return input_dtypes_.size(); }
  const std::vector<UoDType>& output_dtypes() const { return output_dtypes_; }
  const std::vector<size_t>& written_inputs() const { return written_inputs_; }
  // The inputs whose data must be in the host's memory: host tensors, and numbers given as tensors.
  const std::vector<size_t>& host_inputs() const { return host_inputs_; }

  // A framework may cast a node's inputs, as for mixed precision, without updating the call's text.
  void check_input(size_t index, UoDType dtype) const {
    if (input_dtypes_.at(index) != dtype) damaged("an input was cast after the call was traced");
  }

  // A negative dimension is one that is not known yet.
  std::vector<Shape> infer(const std::vector<Buffer>& inputs, UoDevice device = {}) const {
    // The choice of kernel may depend on numbers that are not known yet.
    if (takes_numbers_) device = {runtime().device_type(UO_ANY_DEVICE), 0};
    Frame frame;
    const UoValue* arguments = bind(frame, inputs, device, /*reads_numbers=*/false);
    const auto unknown = [](const Buffer& each) {
      return std::any_of(each.shape.begin(), each.shape.end(), [](int64_t dim) { return dim < 0; });
    };
    if (std::any_of(inputs.begin(), inputs.end(), unknown)) {
      return output_shapes(Plan(*op_, arguments, Plan::InferOnly()), arguments);
    }
    return output_shapes(Plan(*op_, arguments, Plan::Untraced()), arguments);
  }

  // The same for a framework that does not say which device the inputs are on.
  std::vector<Shape> infer_anywhere(const std::vector<Buffer>& inputs) const {
    return infer(inputs, {runtime().device_type(UO_ANY_DEVICE), 0});
  }

  // The format of each result on Ascend, which does not depend on the kernel.
  std::vector<int32_t> result_formats(const std::vector<Buffer>& inputs) const {
    Frame frame;
    const UoDevice anywhere{runtime().device_type(UO_ANY_DEVICE), 0};
    const Plan plan(*op_, bind(frame, inputs, anywhere, /*reads_numbers=*/false), Plan::Untraced());
    std::vector<int32_t> formats;
    each_tensor(plan->results, plan->num_results,
                [&](const UoTensor& result) { formats.push_back(result.format); });
    return formats;
  }

  // For each input, whether the kernel needs it in the plain format.
  std::vector<bool> plain_inputs(const std::vector<Buffer>& inputs, UoDevice device) const {
    Frame frame;
    const Plan plan(*op_, bind(frame, inputs, device), Plan::Untraced());
    std::vector<bool> plain;
    for (int32_t i = 0; i < op_->num_parameters; ++i) {
      each_tensor(values_ + i, 1,
                  [&](const UoTensor&) { plain.push_back(plan->plain_arguments >> i & 1); });
    }
    return plain;
  }

  bool has_kernel(const std::vector<Buffer>& inputs, UoDevice device) const {
    Frame frame;
    return Plan(*op_, bind(frame, inputs, device), Plan::Untraced()).has_kernel();
  }

  // `copy(to, from, bytes)` must copy on the device, on the same stream as the kernel.
  template <class Copy>
  void run(const std::vector<Buffer>& inputs, const std::vector<Buffer>& outputs, UoDevice device,
           UoContext& context, Copy copy) const {
    Frame frame;
    UoValue* arguments = bind(frame, inputs, device);
    const Plan plan(*op_, arguments, Plan::Untraced());
    const std::vector<Shape> shapes = output_shapes(plan, arguments);
    const auto fits = [](const Shape& shape, const Buffer& each) {
      return shape == each.shape || (shape.empty() && each.shape == Shape{1});
    };
    if (!std::equal(shapes.begin(), shapes.end(), outputs.begin(), outputs.end(), fits)) {
      damaged("its results do not have the shapes that inference gives now");
    }
    const Buffer* output = outputs.data();
    const UoValue* results = plan.results(frame, [&](UoTensor& result) {
      if (output->format != result.format) refuse("a result", "has another format in this graph");
      locate(*output++, result);
      result.device = device;
    });
    for (int32_t i = 0; i < op_->num_parameters; ++i) {
      const std::string_view name = op_->parameters[i]->name;
      each_tensor(arguments + i, plan->plain_arguments >> i & 1, [&](const UoTensor& tensor) {
        if (tensor.format) refuse(quoted(name), "has a private format, which its kernel refuses");
      });
      if (!has_flag(*op_, i, UO_PARAMETER_MUTATED)) continue;
      arguments[i] = *map_tensors(frame, arguments + i, 1, [&](UoTensor& tensor) {
        const size_t bytes = output->data == tensor.data ? 0 : dense_bytes(tensor);
        if (bytes && (tensor.format || tensor.strides)) {
          refuse(quoted(name), "has strides or a private format, so a graph cannot copy it");
        }
        if (bytes) copy(output->data, tensor.data, bytes);
        tensor.data = output++->data;
      });
    }
    plan.run(arguments, results, context);
  }

 private:
  bool is_on_host(int32_t index) const {
    return has_flag(*op_, index, UO_PARAMETER_HOST) ||
           op_->parameters[index]->type != UO_TYPE_TENSOR;
  }

  static void locate(const Buffer& buffer, UoTensor& tensor) {
    tensor.data = buffer.data;
    tensor.format = buffer.format;
    tensor.strides = buffer.strides.empty() ? nullptr : buffer.strides.data();
    tensor.storage_offset = buffer.storage_offset;
    tensor.storage_shape = buffer.storage_shape.empty() ? nullptr : buffer.storage_shape.data();
    tensor.storage_ndim = static_cast<int32_t>(buffer.storage_shape.size());
  }

  UoValue* bind(Frame& frame, const std::vector<Buffer>& inputs, UoDevice device,
                bool reads_numbers = true) const {
    if (inputs.size() != num_inputs()) damaged("it has another number of inputs");
    const Buffer* input = inputs.data();
    UoValue* values = frame.allocate<UoValue>(op_->num_parameters);
    for (int32_t i = 0; i < op_->num_parameters; ++i) {
      const bool is_number = op_->parameters[i]->type != UO_TYPE_TENSOR;
      values[i] = *map_tensors(frame, values_ + i, 1, [&](UoTensor& tensor) {
        tensor.shape = input->shape.data();
        tensor.ndim = static_cast<int32_t>(input->shape.size());
        locate(*input++, tensor);
        tensor.device = is_on_host(i) ? UoDevice{} : device;
        if (is_number && !reads_numbers) tensor.data = nullptr;
      });
      if (is_number && values[i].kind == UO_TENSOR) {
        values[i] = numbers_in(frame, *op_, i, *values[i].tensor);
      }
    }
    return values;
  }

  std::vector<Shape> output_shapes(const Plan& plan, const UoValue* arguments) const {
    std::vector<Shape> shapes;
    const auto add = [&](const UoTensor& tensor) {
      if (shapes.size() == output_dtypes_.size() || output_dtypes_[shapes.size()] != tensor.dtype) {
        damaged("its results do not have the dtypes that inference gives now");
      }
      shapes.emplace_back(tensor.shape, tensor.shape + tensor.ndim);
    };
    each_tensor(plan->results, plan->num_results, add);
    for (int32_t i = 0; i < op_->num_parameters; ++i) {
      if (has_flag(*op_, i, UO_PARAMETER_MUTATED)) each_tensor(arguments + i, 1, add);
    }
    return shapes;
  }

  std::string word() {
    const size_t length = std::strcspn(cursor_, " ");
    if (length == 0) damaged("the op has other arguments now");
    const std::string found(cursor_, length);
    cursor_ += length + (cursor_[length] == ' ');
    return found;
  }

  // A call that was saved before the schema gained arguments uses the defaults for the new ones.
  void read_argument(const UoParameter& parameter, UoValue& value) {
    const char* const resume = cursor_;
    const bool is_left_out = parameter.default_text && std::strncmp(cursor_, "->", 2) == 0;
    if (is_left_out) cursor_ = parameter.default_text;
    read(parameter, word(), value);
    if (is_left_out) cursor_ = resume;
  }

  void read(const UoParameter& parameter, const std::string& token, UoValue& value) {
    const char* rest = token.c_str() + 1;
    // clang-format off
    switch (token[0]) {
      case '_': value = none(); break;
      case 'i': value = integer(std::strtoll(rest, nullptr, 10)); break;
      case 'b': value = integer(*rest == '1', UO_BOOLEAN); break;
      case 'd': value = integer(std::strtol(rest, nullptr, 16), UO_DTYPE); break;
      case 'f': value = integer(std::strtoull(rest, nullptr, 16), UO_FLOAT); break;
      case 's': read_text(token.substr(1), value); break;
      case 'L': read_list(parameter, std::strtoul(rest, nullptr, 10), value); break;
      case 'T':
        input_dtypes_.push_back(std::strtoul(rest, nullptr, 16));
        frame_.tensor(value, input_dtypes_.back(), nullptr, 0, nullptr);
        break;
      default: damaged("the op has other arguments now");
    }
    // clang-format on
  }

  void read_text(const std::string& digits, UoValue& value) {
    const size_t size = digits.size() / 2;
    char* bytes = frame_.allocate<char>(size + 1);
    for (size_t i = 0; i < size; ++i) {
      bytes[i] = static_cast<char>(std::strtoul(digits.substr(2 * i, 2).c_str(), nullptr, 16));
    }
    bytes[size] = 0;
    value = text(bytes, size);
  }

  void read_list(const UoParameter& parameter, size_t size, UoValue& value) {
    if (size > std::strlen(cursor_)) damaged("a list is cut short");
    UoValue* items = frame_.list(value, size);
    for (size_t i = 0; i < size; ++i) read(parameter, word(), items[i]);
    pack_numbers(frame_, parameter, value);
  }

  [[noreturn]] void damaged(const char* reason) const {
    throw Failure(UO_VALUE_ERROR, "the graph's call \"" + text_ + "\" cannot run: " + reason);
  }

  static std::string quoted(std::string_view name) { return "'" + std::string(name) + "'"; }

  [[noreturn]] void refuse(const std::string& what, const char* problem) const {
    throw Failure(UO_VALUE_ERROR, std::string(op_->name) + ": " + what + " " + problem);
  }

  const std::string text_;
  const char* cursor_;
  const UoOp* op_ = nullptr;
  Frame frame_;
  UoValue* values_ = nullptr;
  std::vector<UoDType> input_dtypes_, output_dtypes_;
  std::vector<size_t> written_inputs_, host_inputs_;
  bool takes_numbers_ = false;
};

}  // namespace uo::bridge

#endif  // UNIFIED_OPS_BRIDGE_GRAPH_CALL_H_
