// Calls a C function whose parameter list is known only at run time.
//
// System V x86-64 and AAPCS64 pass scalars the same way. Integers and pointers use one set of
// registers, and floating-point values another. When a set is full, the value takes the next 8-byte
// stack slot, and the caller cleans up the stack. So one call that fills every register and enough
// slots works for any such function, which ignores the extra arguments.
#ifndef UNIFIED_OPS_ACLNN_MACHINE_CALL_H_
#define UNIFIED_OPS_ACLNN_MACHINE_CALL_H_

#include <unified_ops/aclnn_abi.h>

#include <algorithm>
#include <cstring>
#include <utility>

#if !defined(__linux__) || !defined(__LP64__) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || \
    !(defined(__x86_64__) || defined(__aarch64__))
#error "The ACLNN caller knows the calling conventions of Linux on x86-64 and AArch64 only."
#endif

namespace uo::cann {

class MachineCall {
 public:
  static constexpr size_t kMaxArguments = UO_ACLNN_MAX_PARAMETERS + 2;

  // The caller must extend a narrower integer to 64 bits.
  void add_integer(uint64_t value) {
    (num_integers_ < kIntegers ? integers_[num_integers_++] : slots_[num_slots_++]) = value;
  }
  void add_pointer(const void* value) { add_integer(reinterpret_cast<uintptr_t>(value)); }

  // A float lies in the low half of its register or slot.
  template <class Real>
  void add_real(Real value) {
    uint64_t bits = 0;
    std::memcpy(&bits, &value, sizeof value);
    if (num_reals_ < kReals) {
      std::memcpy(&reals_[num_reals_++], &bits, sizeof bits);
    } else {
      slots_[num_slots_++] = bits;
    }
  }

  int32_t invoke(void* function) {
    if (num_slots_ == 0) return invoke_with<0>(function);
    return num_slots_ <= 16 ? invoke_with<16>(function) : invoke_with<kMaxArguments>(function);
  }

 private:
#ifdef __x86_64__
  static constexpr size_t kIntegers = 6;
#else
  static constexpr size_t kIntegers = 8;
#endif
  static constexpr size_t kReals = 8;

  template <class T, size_t>
  using Each = T;

  template <size_t kSlots>
  int32_t invoke_with(void* function) {
    std::fill(slots_ + num_slots_, slots_ + kSlots, 0);
    return spread(function, std::make_index_sequence<kIntegers>(),
                  std::make_index_sequence<kReals>(), std::make_index_sequence<kSlots>());
  }

  template <size_t... I, size_t... R, size_t... S>
  int32_t spread(void* function, std::index_sequence<I...>, std::index_sequence<R...>,
                 std::index_sequence<S...>) const {
    using Full = int32_t (*)(Each<uint64_t, I>..., Each<double, R>..., Each<uint64_t, S>...);
    return reinterpret_cast<Full>(function)(integers_[I]..., reals_[R]..., slots_[S]...);
  }

  uint64_t integers_[kIntegers] = {};
  double reals_[kReals] = {};
  uint64_t slots_[kMaxArguments];
  size_t num_integers_ = 0, num_reals_ = 0, num_slots_ = 0;
};

}  // namespace uo::cann

#endif  // UNIFIED_OPS_ACLNN_MACHINE_CALL_H_
