"""The networks that the paper's tables compare. None sees more than 48 hours."""

from functools import partial

import torch
from torch import Tensor, nn

from sepsis_cds.models.mstcl.fit import Recipe
from sepsis_cds.models.mstcl.inputs import GLOBAL_HOURS, LOCAL_HOURS
from sepsis_cds.models.mstcl.losses import Objective
from sepsis_cds.models.mstcl.network import WIDTH, Attention, Mstcl

_REACH = LOCAL_HOURS + GLOBAL_HOURS


class PlainTransformer(nn.Module):
    """Three layers of causal self-attention at one time scale."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Attention((_REACH + layer) // 3) for layer in range(3))

    def forward(self, state: Tensor, stay: Tensor, charted: Tensor) -> Tensor:
        for layer in self.layers:
            state, _ = layer(state, state, stay, charted)
        return state


class Lstm(nn.Module):
    """Run over half-overlapping windows, or it would count the hours of a long stay."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(WIDTH, WIDTH, num_layers=2, batch_first=True)

    def forward(self, state: Tensor, stay: Tensor, charted: Tensor) -> Tensor:
        length, stride = _REACH + 1, (_REACH + 1) // 2
        row = torch.arange(len(stay), device=stay.device)
        first = torch.searchsorted(stay, stay)
        start = first + ((row - first) // stride - 1).clamp(min=0) * stride
        starts, window = start.unique(return_inverse=True)
        rows = (starts[:, None] + torch.arange(length, device=stay.device)).clamp(max=len(stay) - 1)
        memory: Tensor = self.lstm(state[rows])[0]
        return state + memory[window, row - start]


_NO_CONTRAST = Objective(negative_segments=0, whole_sequences=0)

FULL = "Full model"
VARIANTS = {
    FULL: Recipe(),
    "No local attention": Recipe(partial(Mstcl, local_reach=0)),
    "No global attention": Recipe(partial(Mstcl, global_reach=0)),
    "No contrastive loss": Recipe(objective=_NO_CONTRAST),
    "No negative segments": Recipe(objective=Objective(negative_segments=0)),
    "No whole sequences": Recipe(objective=Objective(whole_sequences=0)),
    "LSTM": Recipe(Lstm, _NO_CONTRAST),
    "Plain transformer": Recipe(PlainTransformer, _NO_CONTRAST),
}
