"""An LSTM language model with dropout."""

from torch import Tensor, nn

from .family import Sizes
from .parts import LanguageModel


class Model(LanguageModel):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        width = sizes.width
        self.token, self.dropout = nn.Embedding(sizes.classes, width), nn.Dropout(sizes.dropout)
        self.lstm = nn.LSTM(width, width, sizes.layers, batch_first=True, dropout=sizes.dropout)
        self.head = nn.Linear(width, sizes.classes)

    def logits(self, tokens: Tensor) -> Tensor:
        return self.head(self.dropout(self.lstm(self.dropout(self.token(tokens)))[0]))
