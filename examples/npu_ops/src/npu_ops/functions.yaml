# In the form of OpPlugin's op_plugin_functions.yaml, for the ops that need nothing more.
custom:
  - func: npu_swiglu(Tensor input, int dim=-1) -> Tensor
    op_api: all_version
    gen_opapi:
      out: {size: "swiglu_backward_infershape(input, dim)", dtype: input}
      exec: aclnnSwiGlu
  - func: npu_add_rms_norm(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor, Tensor)
    op_api: all_version
    gen_opapi:
      out0: {size: x1, dtype: x1}
      out1: {size: "rms_norm_npu_output_size(x1, gamma)[1]", dtype: "at::kFloat"}
      out2: {size: x1, dtype: x1}
      exec: aclnnAddRmsNorm
