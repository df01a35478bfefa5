#include "loader/torchscript/compiler/quantized.h"

namespace modelrun::torchscript {
namespace {

constexpr std::string_view kLinear = R"(
class LinearPackedParamsBase:
  values : Tensor
  scales : Optional[Tensor]
  format : str
  bias : Optional[Tensor]
  def __init__(self, values: Tensor, scales: Optional[Tensor], bias: Optional[Tensor]) -> None:
    self.values = values
    self.scales = scales
    self.format = "float" if scales is None else "w8a8"
    self.bias = bias
    return None
  def __setstate__(self, state: Tuple[Tensor, Optional[Tensor], Optional[Tensor]]) -> None:
    return self.__init__(state[0], state[1], state[2])
  def weight(self) -> Tensor:
    return ops.modelrun.dequantize(self.values, self.scales, self.format, 6, False)

def linear_prepack(weight: Tensor, bias: Optional[Tensor]=None) -> __torch__.torch.classes.quantized.LinearPackedParamsBase:
  return __torch__.torch.classes.quantized.LinearPackedParamsBase(weight, None, bias)
def linear_prepack_fp16(weight: Tensor, bias: Optional[Tensor]=None) -> __torch__.torch.classes.quantized.LinearPackedParamsBase:
  return ops.quantized.linear_prepack(weight.clamp(-65504, 65504).to(5).to(6), bias)

def linear_dynamic(x: Tensor, packed: __torch__.torch.classes.quantized.LinearPackedParamsBase, reduce_range: bool=False) -> Tensor:
  return torch.linear(x, packed.weight(), packed.bias)
def linear_dynamic_fp16(x: Tensor, packed: __torch__.torch.classes.quantized.LinearPackedParamsBase) -> Tensor:
  return ops.quantized.linear_dynamic(x, packed)
def linear_relu_dynamic(x: Tensor, packed: __torch__.torch.classes.quantized.LinearPackedParamsBase, reduce_range: bool=False) -> Tensor:
  return ops.quantized.linear_dynamic(x, packed).relu()
def linear_relu_dynamic_fp16(x: Tensor, packed: __torch__.torch.classes.quantized.LinearPackedParamsBase) -> Tensor:
  return ops.quantized.linear_dynamic(x, packed).relu()

# A cell's last two arguments repeat the biases that its packed weights hold.
def quantized_lstm_cell_dynamic(x: Tensor, state: List[Tensor], ih: __torch__.torch.classes.quantized.LinearPackedParamsBase,
    hh: __torch__.torch.classes.quantized.LinearPackedParamsBase, b_ih: Any, b_hh: Any) -> Tuple[Tensor, Tensor]:
  return torch.lstm_cell(x, state, ih.weight(), hh.weight(), ih.bias, hh.bias)
def quantized_gru_cell_dynamic(x: Tensor, state: Tensor, ih: __torch__.torch.classes.quantized.LinearPackedParamsBase,
    hh: __torch__.torch.classes.quantized.LinearPackedParamsBase, b_ih: Any, b_hh: Any) -> Tensor:
  return torch.gru_cell(x, state, ih.weight(), hh.weight(), ih.bias, hh.bias)
)";

constexpr std::string_view kRecurrent = R"(
class CellParamsBase:
  weights : List[Tensor]
  def __setstate__(self, state: Tuple[str, Any, Any, Any, List[__torch__.torch.classes.quantized.LinearPackedParamsBase]]) -> None:
    ops.modelrun.check(state[0] != "quantized", "its recurrent layers are quantized in a form older than torch 1.6's")
    ih, hh = state[4]
    self.weights = [ih.weight(), hh.weight()]
    for packed in state[4]:
      bias = packed.bias
      self.weights.append(torch.zeros([len(packed.values)]) if bias is None else bias)
    return None

def flat_weights(cells: List[__torch__.torch.classes.rnn.CellParamsBase]) -> List[Tensor]:
  weights = []
  for cell in cells:
    weights.extend(cell.weights)
  return weights
)";

}  // namespace

std::string_view built_in_code(std::string_view module) {
  return module == kQuantizedModule ? kLinear : module == kRecurrentModule ? kRecurrent : "";
}

}  // namespace modelrun::torchscript
