// The generic ACLNN caller with no Python, for the sanitizers and for AArch64 under emulation.
// The compiler lays out each first phase's parameters, so it judges the calling convention.
#include <unified_ops/aclnn.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

#include "aclnn_double.h"

extern "C" UoStatus uo_aclnn_run_call_list(const UoCall* call);

namespace {

using fake::Handle;
using Ints = std::vector<int64_t>;
using Numbers = std::vector<double>;

int failures = 0;
#define EXPECT(...) \
  ((__VA_ARGS__) ? 0 : (++failures, std::fprintf(stderr, "line %d: %s\n", __LINE__, #__VA_ARGS__)))

alignas(64) float memory[256];
const int64_t kShape[] = {2, 3};

UoTensor matrix() {
  return {sizeof(UoTensor), UO_FLOAT32, memory, {UO_DEVICE_ASCEND, 0}, 2, 0, kShape, nullptr, 0,
          nullptr,          0};
}

template <class Body>
UoStatus run(fake::Call& call, Body body) try {
  uo::Context context(&call);
  body(context);
  return UO_OK;
} catch (...) {
  return uo::detail::report_exception(&call);
}

int32_t planned(uint64_t* size, void** executor, uint64_t bytes = 0, const char* text = nullptr) {
  auto* handle = new Handle("executor");
  handle->base = text;
  *size = bytes, *executor = handle;
  return 0;
}

Numbers received;
template <class... T>
int32_t record_numbers(T... values, uint64_t* size, void** executor) {
  received = {static_cast<double>(values)...};
  return planned(size, executor);
}

template <class T>
T sample(size_t index) {
  const double value = std::is_signed_v<T> && index % 2 ? -100.25 + index : 60.5 + index;
  return std::is_same_v<T, bool> ? static_cast<T>(index % 2) : static_cast<T>(value);
}

// Calls a function of `sizeof...(I)` parameters, whose types repeat those of `Cycle`.
template <class Cycle, size_t... I>
void expect_numbers_to_arrive(std::index_sequence<I...>) {
  constexpr size_t kPeriod = std::tuple_size_v<Cycle>;
  fake::define("aclnnNumbers", record_numbers<std::tuple_element_t<I % kPeriod, Cycle>...>);
  fake::Call call;
  EXPECT(UO_OK == run(call, [](uo::Context& ctx) {
           UO_ACLNN(ctx, aclnnNumbers, sample<std::tuple_element_t<I % kPeriod, Cycle>>(I)...);
         }));
  EXPECT(received ==
         Numbers{static_cast<double>(sample<std::tuple_element_t<I % kPeriod, Cycle>>(I))...});
}

template <class Cycle, size_t... kCount>
void expect_numbers_to_arrive_for_counts() {
  (expect_numbers_to_arrive<Cycle>(std::make_index_sequence<kCount>()), ...);
}

void numbers_arrive_in_registers_and_on_the_stack() {
  using Mixed = std::tuple<float, int8_t, double, bool, int32_t, float, uint8_t, int64_t, int16_t>;
  expect_numbers_to_arrive_for_counts<Mixed, 1, 9, 14, 27, 33, 64>();
  expect_numbers_to_arrive_for_counts<std::tuple<int64_t>, 4, 5, 6, 7, 20, 21, 22, 23, 64>();
  expect_numbers_to_arrive_for_counts<std::tuple<float, double>, 8, 9, 24, 25, 64>();
}

int32_t every_kind(Handle* tensor, Handle* absent, Handle* list, Handle* whole, Handle* real,
                   Handle* scalars, Handle* ints, Handle* floats, Handle* bools, const char* text,
                   int dtype, void* null, uint64_t* size, void** executor) {
  EXPECT(tensor->shape == Ints{2, 3} && tensor->strides == Ints{3, 1} && tensor->format == 2);
  EXPECT(!absent && !null && dtype == 27);
  EXPECT(list->members.size() == 3 && !list->members[1] && list->members[2]->base == memory);
  EXPECT(whole->dtype == 9 && whole->numbers == Numbers{-3});
  EXPECT(real->dtype == 11 && real->numbers == Numbers{0.1});
  EXPECT(scalars->members.size() == 1 && scalars->members[0]->dtype == 12);
  EXPECT(ints->numbers == Numbers{4, -5} && floats->numbers == Numbers{0.5, 0.1f});
  EXPECT(bools->numbers == Numbers{1, 0, 1});
  return planned(size, executor, 96, text);
}

UoStatus call_every_kind(fake::Call& call) {
  return run(call, [](uo::Context& ctx) {
    using uo::aclnn::scalar;
    const UoTensor raw = matrix();
    const uo::Tensor x(&raw);
    const std::vector<std::optional<uo::Tensor>> list{x, std::nullopt, x};
    UO_ACLNN(ctx, aclnnEveryKind, x, list[1], list, scalar(-3), scalar(0.1),
             std::array{scalar(true)}, Ints{4, -5}, Numbers{0.5, 0.1},
             std::vector<bool>{true, false, true}, std::string("a string too long to lie inline"),
             UO_BFLOAT16, nullptr);
  });
}

void the_second_phase_may_run_later_on_another_thread() {
  fake::Call call;
  fake::launched = {};
  EXPECT(call_every_kind(call) == UO_OK && fake::launched.count == 0);
  EXPECT(fake::live_handles == 12);
  std::thread([&] { call.drain(memory + 1); }).join();
  EXPECT(fake::launched.count == 1 && fake::launched.stream == memory + 1);
  EXPECT(fake::launched.size == 96 && fake::launched.workspace == call.memory.at(0).get());
  EXPECT(fake::launched.text == "a string too long to lie inline");
  EXPECT(fake::live_handles == 0);
}

int32_t refuse(Handle*, uint64_t*, void**) {
  fake::recent_error = "self has a bad shape";
  return 161002;
}

void no_failure_leaks() {
  for (int constructor = 0; constructor < 11; ++constructor) {
    fake::Call call;
    fake::constructors_until_failure = constructor;
    EXPECT(call_every_kind(call) == UO_RUNTIME_ERROR && fake::live_handles == 0);
    EXPECT(call.says("of aclnnEveryKind: aclCreate") && call.says("no descriptors left"));
  }
  fake::Call call;
  fake::launched = {};
  fake::launched.status = 361001;
  EXPECT(call_every_kind(call) == UO_OK);
  call.drain(nullptr);
  EXPECT(call.says("aclnnEveryKind") && call.says(call.op_name) && call.says("361001"));
  EXPECT(call.says("the stream is broken") && fake::live_handles == 0);
  fake::launched = {};

  call.has_memory = false;
  EXPECT(call_every_kind(call) == UO_MEMORY_ERROR && call.says("96") && fake::live_handles == 0);

  fake::define("aclnnRefuse", refuse);
  const UoTensor raw = matrix();
  EXPECT(run(call, [&](auto& ctx) { UO_ACLNN(ctx, aclnnRefuse, uo::Tensor(&raw)); }) != UO_OK);
  EXPECT(call.says("aclnnRefuseGetWorkspaceSize failed with status 161002"));
  EXPECT(call.says("self has a bad shape") && fake::live_handles == 0);

  {
    fake::Call dropped;
    EXPECT(call_every_kind(dropped) == UO_OK);
  }
  EXPECT(fake::live_handles == 0 && fake::launched.count == 0);
}

Handle* described = nullptr;
int32_t describe(Handle* tensor, uint64_t* size, void** executor) {
  described = tensor;
  return planned(size, executor);
}

void tensors_are_described_from_an_aligned_base() {
  fake::Call call;
  const auto pass = [&](const UoTensor& raw) {
    return run(call, [&](auto& ctx) { UO_ACLNN(ctx, aclnnDescribe, uo::Tensor(&raw)); });
  };
  const int64_t strides[] = {1, 10}, backwards[] = {3, -1}, buffer[] = {200}, none[] = {2, 0};
  UoTensor x = matrix();
  x.data = memory + 19, x.strides = strides;
  EXPECT(pass(x) == UO_OK && described->base == memory + 16 && described->offset == 3);
  EXPECT(described->strides == Ints{1, 10} && described->storage == Ints{3 + 1 + 20 + 1});
  x.storage_offset = 19, x.storage_shape = buffer, x.storage_ndim = 1;
  EXPECT(pass(x) == UO_OK && described->base == memory && described->offset == 19);
  EXPECT(described->storage == Ints{200});
  x.strides = backwards;
  EXPECT(pass(x) == UO_VALUE_ERROR && call.says("negative stride"));

  x = matrix(), x.data = reinterpret_cast<char*>(memory) + 2;
  EXPECT(pass(x) == UO_VALUE_ERROR && call.says("not aligned"));
  x = matrix(), x.data = nullptr, x.shape = none;
  EXPECT(pass(x) == UO_OK && described->shape == Ints{2, 0} && described->storage == Ints{0});

  const int64_t tiles[] = {1, 1, 16, 16};
  x = matrix(), x.format = 3;
  EXPECT(pass(x) == UO_VALUE_ERROR && call.says("private format 3"));
  x.format = 29, x.dtype = UO_INT8;
  EXPECT(pass(x) == UO_OK && described->storage == Ints{1, 1, 16, 32});
  x.storage_shape = tiles, x.storage_ndim = 4;
  EXPECT(pass(x) == UO_OK && described->format == 29 && described->storage == Ints{1, 1, 16, 16});

  x = matrix(), x.shape = tiles, x.ndim = 3;
  EXPECT(pass(x) == UO_OK && described->format == 47);
  x.format = UO_ACLNN_LABEL + 0;
  EXPECT(pass(x) == UO_OK && described->format == 0 && described->storage == Ints{16});
}

void a_call_list_relabels_a_tiled_argument_and_makes_scratch() {
  const int64_t function = reinterpret_cast<int64_t>(&fake::functions.at("aclnnDescribe"));
  const int64_t tiles[] = {1, 1, 16, 8};
  UoTensor packed = matrix();
  packed.dtype = UO_INT32, packed.format = 29, packed.storage_shape = tiles;
  packed.storage_ndim = 4;
  UoValue argument{UO_TENSOR, 0, {}};
  argument.tensor = &packed;
  fake::Call call;
  call.arguments = &argument;

  const Ints relabel{0,   1, function, 1, UO_ACLNN_TENSOR, 0, 103, UO_INT4, 2, 2, 24, 24, 1,
                     100, 0, -1,       0};
  call.state = relabel.data();
  EXPECT(uo_aclnn_run_call_list(&call) == UO_OK && described->dtype == 29);
  EXPECT(described->shape == Ints{2, 24} && described->storage == Ints{1, 1, 16, 64});

  const Ints scratch{1, 40, 1, function, 1, UO_ACLNN_TENSOR, 0, 103, UO_INT64, 1, 5, 1, 102, 0, 0};
  call.state = scratch.data();
  EXPECT(uo_aclnn_run_call_list(&call) == UO_OK && described->shape == Ints{5});
  EXPECT(static_cast<const char*>(described->base) + 8 * described->offset ==
         call.memory.at(0).get());
  call.has_memory = false;
  EXPECT(uo_aclnn_run_call_list(&call) == UO_MEMORY_ERROR);
}

void a_call_list_unpacks_a_transposed_argument() {
  const int64_t function = reinterpret_cast<int64_t>(&fake::functions.at("aclnnDescribe"));
  const int64_t transposed[] = {1, 2}, spread[] = {6, 2};
  UoTensor packed = matrix();
  packed.dtype = UO_INT32, packed.strides = transposed;
  UoValue argument{UO_TENSOR, 0, {}};
  argument.tensor = &packed;
  fake::Call call;
  call.arguments = &argument;
  const Ints list{0, 1, function, 1, UO_ACLNN_TENSOR, 0, 106, UO_INT4, 100, 0, -1, 0};
  call.state = list.data();
  EXPECT(uo_aclnn_run_call_list(&call) == UO_OK && described->shape == Ints{16, 3});
  EXPECT(described->strides == Ints{1, 16} && described->storage == Ints{48});
  packed.strides = spread;
  EXPECT(uo_aclnn_run_call_list(&call) == UO_VALUE_ERROR && call.says("needs the stride 1"));
}

void a_search_explains_a_vendor_library_that_does_not_load() {
  namespace fs = std::filesystem;
  std::string folder = (fs::temp_directory_path() / "aclnn-test-XXXXXX").string();
  EXPECT(mkdtemp(folder.data()));
  fs::create_directories(folder + "/vendors/acme/op_api/lib");
  std::ofstream(folder + "/vendors/config.ini") << "# vendors\nload_priority=absent,,acme\n";
  std::ofstream(folder + "/vendors/acme/op_api/lib/libcust_opapi.so") << "not a library";
  setenv("ASCEND_CUSTOM_OPP_PATH", "::/nowhere:", 1);
  setenv("ASCEND_OPP_PATH", folder.c_str(), 1);
  setenv("ASCEND_HOME_PATH", folder.c_str(), 1);
  const char* reason = nullptr;
  EXPECT(!uo_aclnn()->find("aclnnNowhere", &reason) && std::strstr(reason, "aclnnNowhere"));
  EXPECT(std::strstr(reason, "acme/op_api/lib/libcust_opapi.so did not load"));
  fs::remove_all(folder);
}

}  // namespace

int main() {
  fake::define("aclnnEveryKind", every_kind);
  fake::define("aclnnDescribe", describe);
  numbers_arrive_in_registers_and_on_the_stack();
  the_second_phase_may_run_later_on_another_thread();
  no_failure_leaks();
  tensors_are_described_from_an_aligned_base();
  a_call_list_relabels_a_tiled_argument_and_makes_scratch();
  a_call_list_unpacks_a_transposed_argument();
  a_search_explains_a_vendor_library_that_does_not_load();
  EXPECT(fake::live_handles == 0);
  return failures != 0;
}
