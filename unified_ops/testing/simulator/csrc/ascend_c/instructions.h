// The copies and the vector instructions of kernel_operator.h, which includes this.
#pragma once

namespace aclsim::ascend_c {

constexpr char kBeyondGlobal[] = "a copy reaches beyond the end of a global tensor";

template <class T>
uint64_t whole_blocks(uint32_t count) {
  require(count * sizeof(T) % kBlock == 0,
          "DataCopy would drop the end of its data, which is not whole blocks of 32 bytes");
  return count;
}

template <class T, class Params>
uint64_t one_piece(const Params& params) {
  require(params.blockCount == 1, "DataCopyPad of several pieces is not simulated");
  require(params.blockLen > 0 && params.blockLen % sizeof(T) == 0,
          "DataCopyPad's length in bytes is not one or more elements");
  return params.blockLen / sizeof(T);
}

template <class T, class Function, class... Inputs>
void compute(const AscendC::LocalTensor<T>& out, uint64_t count, Function function,
             const Inputs&... inputs) {
  for (uint64_t i = 0; i < count; ++i)
    out.operand(count)[i] = function(inputs.operand(count)[i]...);
}

// Atlas A2 can convert bfloat16, but has no arithmetic on it.
template <class T>
constexpr bool kComputes = std::is_same_v<T, float> || std::is_same_v<T, half>;

}  // namespace aclsim::ascend_c

namespace AscendC {

struct DataCopyExtParams {
  uint16_t blockCount;
  uint32_t blockLen, srcStride, dstStride, rsv;
};

template <class T>
struct DataCopyPadExtParams {
  bool isPad;
  uint8_t leftPadding, rightPadding;
  T paddingValue;
};

template <class T>
void DataCopy(const LocalTensor<T>& to, const GlobalTensor<T>& from, uint32_t count) {
  std::copy_n(from.take(count, detail::kBeyondGlobal), detail::whole_blocks<T>(count),
              to.operand(count));
}

template <class T>
void DataCopy(const GlobalTensor<T>& to, const LocalTensor<T>& from, uint32_t count) {
  std::copy_n(from.operand(count), detail::whole_blocks<T>(count),
              to.take(count, detail::kBeyondGlobal));
}

template <class T>
void DataCopyPad(const LocalTensor<T>& to, const GlobalTensor<T>& from,
                 const DataCopyExtParams& params, const DataCopyPadExtParams<T>& padding) {
  detail::require(!padding.leftPadding && !padding.rightPadding, "padding is not simulated");
  const uint64_t count = detail::one_piece<T>(params);
  std::copy_n(from.take(count, detail::kBeyondGlobal), count, to.operand(count));
}

template <class T>
void DataCopyPad(const GlobalTensor<T>& to, const LocalTensor<T>& from,
                 const DataCopyExtParams& params) {
  const uint64_t count = detail::one_piece<T>(params);
  std::copy_n(from.operand(count), count, to.take(count, detail::kBeyondGlobal));
}

template <class To, class From>
void Cast(const LocalTensor<To>& out, const LocalTensor<From>& x, RoundMode mode, uint32_t count) {
  constexpr bool kWidens = std::is_same_v<To, float> && uo::kIsHalf<From>;
  static_assert(kWidens || (uo::kIsHalf<To> && std::is_same_v<From, float>),
                "the simulator casts only between float and the half-precision types");
  const bool needs_rounding = std::is_same_v<To, bfloat16_t>;
  detail::require(mode == RoundMode::CAST_NONE ? !needs_rounding : !kWidens,
                  "Cast does not take that RoundMode for these types");
  detail::compute(out, count, [](float a) { return a; }, x);
}

#define ACLSIM_CHECK_TYPE \
  static_assert(detail::kComputes<T>, "the simulator computes in float or half")
#define ACLSIM_UNARY(Name, formula)                                              \
  template <class T>                                                             \
  void Name(const LocalTensor<T>& out, const LocalTensor<T>& x, int32_t count) { \
    ACLSIM_CHECK_TYPE;                                                           \
    detail::compute(out, count, [](float a) { return formula; }, x);             \
  }
#define ACLSIM_BINARY(Name, formula)                                                     \
  template <class T>                                                                     \
  void Name(const LocalTensor<T>& out, const LocalTensor<T>& x, const LocalTensor<T>& y, \
            int32_t count) {                                                             \
    ACLSIM_CHECK_TYPE;                                                                   \
    detail::compute(out, count, [](float a, float b) { return formula; }, x, y);         \
  }
#define ACLSIM_WITH_NUMBER(Name, formula)                                                     \
  template <class T>                                                                          \
  void Name(const LocalTensor<T>& out, const LocalTensor<T>& x, const T& y, int32_t count) {  \
    ACLSIM_CHECK_TYPE;                                                                        \
    detail::compute(out, count, [b = static_cast<float>(y)](float a) { return formula; }, x); \
  }

ACLSIM_UNARY(Abs, std::fabs(a))
ACLSIM_UNARY(Exp, std::exp(a))
ACLSIM_UNARY(Ln, std::log(a))
ACLSIM_UNARY(Sqrt, std::sqrt(a))
ACLSIM_BINARY(Add, a + b)
ACLSIM_BINARY(Sub, a - b)
ACLSIM_BINARY(Mul, (a * b))
ACLSIM_BINARY(Div, a / b)
ACLSIM_WITH_NUMBER(Adds, a + b)
ACLSIM_WITH_NUMBER(Muls, (a * b))

}  // namespace AscendC
