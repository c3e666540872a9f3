#include "npu.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <bridge/bridge.h>
#include <bridge/legacy.h>
#include <torch_npu/csrc/core/npu/NPUFormat.h>
#include <torch_npu/csrc/core/npu/NPUGraphsUtils.h>
#include <torch_npu/csrc/core/npu/NPUStream.h>
#include <torch_npu/csrc/framework/OpCommand.h>
#ifdef UO_HAS_DIRECT_EMPTY
#include <torch_npu/csrc/framework/utils/OpPreparation.h>
#endif

#include <atomic>

namespace uo::torch_bridge {
namespace {

constexpr int64_t kFormatNd = 2;
constexpr int kDeterministic = 0;  // ACL_OPT_DETERMINISTIC

// A function of CANN's runtime.
template <class... Arguments>
class Acl {
 public:
  explicit Acl(const char* name) : name_(name) {
    using Find = void*(const char*);
    void* found = bridge::loaded_symbol<Find>(UO_RUNTIME_LIBRARY, "uo_acl_runtime_symbol")(name);
    TORCH_CHECK(found, "this CANN has no ", name);
    function_ = reinterpret_cast<decltype(function_)>(found);
  }

  void operator()(Arguments... arguments) const {
    const int status = function_(arguments...);
    TORCH_CHECK(status == 0, name_, " failed with status ", status);
  }

 private:
  const char* name_;
  int (*function_)(Arguments...);
};

void push_determinism(const c10_npu::NPUStream& stream) {
  const bool wanted = at::globalContext().deterministicAlgorithms();
  // The setting is process-wide, and a queued torch_npu op would restore the old value. So drain
  // the queue when the setting changes.
  static std::atomic<bool> last{false};
  if (last != wanted && last.exchange(wanted) != wanted) stream.stream(/*need_empty=*/true);
#ifdef UO_HAS_DETERMINISTIC_LEVEL
  // Applying a level takes five calls of the runtime, and reading it takes one.
  static const Acl<int, int64_t*> get_option("aclrtGetSysParamOpt");
  int64_t level = 0;
  get_option(kDeterministic, &level);
  if (!wanted && level == 0) return;
  at_npu::native::ApplyDeterministicLevel(c10_npu::GetDeterministicLevel(), wanted, true);
#else
  // These releases cache the value that they last set, so we must not turn it off without them
  // knowing.
  if (!wanted) return;
  static const Acl<int, int64_t> for_context("aclrtCtxSetSysParamOpt");
  static const Acl<int, int64_t> for_process("aclrtSetSysParamOpt");
  for_context(kDeterministic, 1);
  for_process(kDeterministic, 1);
#endif
}

enum class Phase { kFirst, kSecond };

// Applies a stream's core limits to this thread, when the thread switches to that stream.
void push_core_limits([[maybe_unused]] void* stream, [[maybe_unused]] Phase phase) {
#ifdef UO_HAS_CORE_LIMITS
  if (phase == Phase::kFirst ? c10_npu::check_enqueue_need_use(stream)
                             : c10_npu::check_dequeue_need_use(stream)) {
    static const Acl<void*> use_limits_of("aclrtUseStreamResInCurrentThread");
    use_limits_of(stream);
  }
#endif
}

void* begin() {
  const c10_npu::NPUStream stream = c10_npu::getCurrentNPUStream();
  void* handle = stream.stream(/*need_empty=*/false);
  push_core_limits(handle, Phase::kFirst);
  push_determinism(stream);
  return handle;
}

struct Queued {
  ~Queued() { work.release(work.closure); }
  const UoLaunch work;
  void* const stream;
};

int run(Queued* given) {
  const std::unique_ptr<Queued> queued(given);
  push_core_limits(queued->stream, Phase::kSecond);
  const char* problem = queued->work.run(queued->work.closure, queued->stream);
  // Throw instead of returning a status, because torch_npu might retry a task that returns one.
  TORCH_CHECK(!problem, problem);
  return 0;
}

bool is_capturing();

// Runs one of torch_npu's own legacy operators, once. Only after that does torch_npu set the
// options of CANN's compiler, and release the GIL while it waits for its queue. The compiler needs
// the GIL.
void prepare_for_legacy(const char* name) {
  TORCH_CHECK(!is_capturing(), name, bridge::kCannotBeCaptured);
  static std::atomic<bool> started{false};
  if (started) return;
  const at::TensorOptions options(c10::DeviceType::PrivateUse1);
  at::Tensor input = at::empty({1}, options.dtype(at::kFloat)), output = at::empty_like(input);
  at_npu::native::OpCommand().Name("Identity").Input(input).Output(output).Run();
  started = true;
}

// torch_npu submits its ops from a queue on the host. A launch that did not join that queue could
// overtake the ops that write its inputs.
void launch(const UoLaunch& work, void* stream) {
  std::unique_ptr<Queued> owned(new Queued{work, stream});
  if (bridge::is_legacy(work)) prepare_for_legacy(work.name);
  // Capture a raw pointer, which the queue copies without allocating. The queue drops tasks only
  // after a permanent failure. They then leak, as torch_npu's own tasks do.
  const auto task = [queued = owned.release()] { return run(queued); };
  at_npu::native::OpCommand::RunOpApiV2(work.name, task);
}

at::Tensor empty(at::IntArrayRef shape, const at::TensorOptions& options, int32_t format) {
  if (format != UO_FORMAT_PLAIN) {
    // Without `keep_format`, `allow_internal_format = False` would give a plain tensor.
    return at_npu::native::empty_with_format(shape, options, format, /*keep_format=*/true);
  }
#ifdef UO_HAS_DIRECT_EMPTY
  return at_npu::native::OpPreparation::apply_tensor_without_format(shape, options);
#else
  return at::empty(shape, options);
#endif
}

int32_t format(const at::Tensor& tensor, std::vector<int64_t>& storage_shape) {
  // torch_npu assumes that every storage is its own subclass, but `from_blob` makes a plain one.
  const c10::StorageImpl& storage = *tensor.storage().unsafeGetStorageImpl();
  if (typeid(storage) == typeid(c10::StorageImpl)) return UO_FORMAT_PLAIN;
  const int64_t found = at_npu::native::get_npu_format(tensor);
  // NCHW, NHWC, ND, NCDHW and NCL only name the dimensions of ordinary memory.
  if (found <= kFormatNd || found == 30 || found == 47) return UO_FORMAT_PLAIN;
  storage_shape = at_npu::native::get_npu_storage_sizes(tensor);
  return static_cast<int32_t>(found);
}

at::Tensor to_plain(const at::Tensor& tensor) {
  return at_npu::native::npu_format_cast(tensor, kFormatNd);
}

bool is_capturing() {
  return c10_npu::currentStreamCaptureStatusMayInitCtx() != c10_npu::CaptureStatus::None;
}

}  // namespace
}  // namespace uo::torch_bridge

extern "C" UO_EXPORT const uo::torch_bridge::Npu* uo_torch_npu() {
  using namespace uo::torch_bridge;
  static const Npu table{begin, launch, empty, format, to_plain, is_capturing};
  return &table;
}
