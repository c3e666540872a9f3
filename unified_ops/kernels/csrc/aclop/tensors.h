// The inputs, or the outputs, of one call of a legacy operator, as CANN's descriptions and buffers.
#ifndef UNIFIED_OPS_ACLOP_TENSORS_H_
#define UNIFIED_OPS_ACLOP_TENSORS_H_

#include <unified_ops/abi.h>

#include <forward_list>
#include <string>
#include <vector>

namespace uo::aclop {

// aclMemType. CANN may compile an operator for the values of a kHost input.
enum Placement { kHost = 1, kHostAtRunTime = 2 };

// The bytes that CANN reads or writes of a dense tensor.
size_t stored_bytes(const UoTensor& tensor);

// Every method throws a uo::Error on failure. An empty `name` is not passed to CANN.
class Tensors {
 public:
  Tensors() = default;
  Tensors(const Tensors&) = delete;
  Tensors& operator=(const Tensors&) = delete;
  ~Tensors();

  void add_absent();
  // A dense tensor on the device, whose elements are at `data`.
  void add(const std::string& name, const UoTensor& tensor, void* data);
  // A dense tensor on the host. It is copied, since the launch may come later.
  void add_from_host(const std::string& name, const UoTensor& tensor, Placement placement);

  int size() const { return static_cast<int>(descriptions_.size()); }
  void* const* descriptions() const { return descriptions_.data(); }
  void* const* buffers() const { return buffers_.data(); }

 private:
  void* append(const std::string& name, int dtype, int ndim, const int64_t* shape, int format,
               void* data, size_t bytes);

  std::vector<void*> descriptions_, buffers_;
  std::forward_list<std::vector<char>> copies_;
};

}  // namespace uo::aclop

#endif  // UNIFIED_OPS_ACLOP_TENSORS_H_
