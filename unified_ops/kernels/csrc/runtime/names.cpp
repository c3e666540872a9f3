// The ops and the kinds of device that this process knows by name.
#include <algorithm>
#include <map>

#include "runtime.h"
#include "shared.h"

namespace uo::runtime {
namespace {

struct Names {
  std::map<std::string, Op, std::less<>> ops;
  std::vector<decltype(ops)::node_type> retired;  // Bridges may still point at these.
  std::vector<std::string> devices{"cpu", "npu", "cuda", "xpu"};
};

constexpr std::string_view kPadded = "#padded";

const Op& add_op(const Shared<Names>& names, const std::string& key, const std::string& name,
                 std::vector<Parameter> parameters, std::vector<int32_t> aliases,
                 bool elementwise) {
  const auto [place, is_new] = names->ops.try_emplace(key);
  Op& op = place->second;
  if (!is_new) return op;
  op.key = key;
  op.full_name = name;
  op.declared = std::move(parameters);
  op.aliases = std::move(aliases);
  op.elementwise = elementwise;
  for (const Parameter& each : op.declared) {
    if (each.flags & UO_PARAMETER_MUTATED) op.mutated |= uint64_t{1} << op.exposed.size();
    if (each.flags & UO_PARAMETER_HOST) op.on_host |= uint64_t{1} << op.exposed.size();
    op.exposed.push_back({sizeof(UoParameter), each.type, each.flags, each.length,
                          each.name.c_str(),
                          each.default_text ? each.default_text->c_str() : nullptr});
  }
  for (const UoParameter& each : op.exposed) op.pointers.push_back(&each);
  static_cast<UoOp&>(op) = {
      sizeof(UoOp),       static_cast<int32_t>(op.pointers.size()), op.full_name.c_str(),
      op.pointers.data(), static_cast<int32_t>(op.aliases.size()),  op.aliases.data()};
  return op;
}

}  // namespace

const Op& define_op(const std::string& name, std::vector<Parameter> parameters,
                    std::vector<int32_t> aliases, bool elementwise) {
  return add_op(Shared<Names>(), name, name, std::move(parameters), std::move(aliases),
                elementwise);
}

void retire_op(const std::string& name) {
  {
    const Shared<Names> names;
    for (const std::string& key : {name, name + std::string(kPadded)}) {
      if (auto node = names->ops.extract(key)) {
        node.mapped().is_replaced = true;
        names->retired.push_back(std::move(node));
      }
    }
  }
  forget_plans();
}

UoStatus find_op(const char* name, const UoOp** op) noexcept {
  const Shared<Names> names;
  const auto found = names->ops.find(name);
  if (found != names->ops.end()) return *op = &found->second, UO_OK;
  const std::string_view key = name;
  const size_t cut = std::min(key.find('#'), key.size());
  const auto plain = names->ops.find(key.substr(0, cut));
  if (plain != names->ops.end() && key.substr(cut) == kPadded) {
    std::vector<int32_t> aliases = plain->second.aliases;
    aliases.push_back(-1);
    *op = &add_op(names, name, plain->first, plain->second.declared, std::move(aliases), false);
    return UO_OK;
  }
  return fail(UO_VALUE_ERROR, std::string(name) +
                                  ": this op is not registered. Install the package that defines "
                                  "it, and import this framework's module of unified_ops");
}

int32_t device_type(const char* name) noexcept {
  if (std::strcmp(name, "Ascend") == 0) return UO_DEVICE_ASCEND;
  if (std::strcmp(name, "gpu") == 0 || std::strcmp(name, "GPU") == 0) return UO_DEVICE_CUDA;
  const Shared<Names> names;
  std::vector<std::string>& devices = names->devices;
  const size_t type = std::find(devices.begin(), devices.end(), name) - devices.begin();
  if (type == devices.size()) devices.push_back(name);
  return static_cast<int32_t>(type);
}

std::string device_name(int32_t type) { return Shared<Names>()->devices.at(type); }

}  // namespace uo::runtime
