"""Perception of text with a Hugging Face encoder."""

from __future__ import annotations

import re
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ._modules import Standardise

_SENTENCE = re.compile(r"\S.*?(?:[!?;\u3002\uff01\uff1f\uff1b]|\.(?=\s)|$)", re.MULTILINE)
_CHUNK = 64


class TextEncoder(nn.Module):
    """Scores each sentence of a text, and takes the highest score for each output.

    A frozen encoder reads each distinct sentence once, and its features are kept.
    """

    def __init__(
        self, n_outputs: int, shape: Sequence[int], model: str, fine_tune: bool = False
    ) -> None:
        from transformers import AutoModel, AutoTokenizer

        super().__init__()
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.encoder = AutoModel.from_pretrained(model).requires_grad_(fine_tune)
        self.standardise = Standardise([self.encoder.config.hidden_size], image=False)
        self.head = nn.Linear(self.encoder.config.hidden_size, n_outputs)
        self.fine_tune = fine_tune
        self._features: dict[str, Tensor] = {}

    def adapt(self, sample: Sequence[str]) -> None:
        """Measure the features of some texts."""
        sentences = dict.fromkeys(sentence for text in sample[:64] for sentence in _split(text))
        with torch.no_grad():
            self.standardise.fit(self._encode(list(sentences)))

    def forward(self, texts: Sequence[str]) -> Tensor:
        """Return logits."""
        documents = [_split(text) for text in texts]
        scores = self.head(
            self.standardise(
                self._encode([sentence for document in documents for sentence in document])
            )
        )
        return torch.stack([part.amax(dim=0) for part in scores.split(list(map(len, documents)))])

    def _encode(self, sentences: list[str]) -> Tensor:
        self.encoder.train(self.training and self.fine_tune)
        features = {} if self.fine_tune else self._features
        new = sorted(
            {sentence for sentence in sentences if sentence not in features},
            key=lambda s: (len(s), s),
        )
        for start in range(0, len(new), _CHUNK):
            chunk = new[start : start + _CHUNK]
            limit = min(512, self.encoder.config.max_position_embeddings)
            tokens = self.tokenizer(
                chunk, padding=True, truncation=True, max_length=limit, return_tensors="pt"
            )
            tokens = tokens.to(self.head.weight.device)
            mask = tokens["attention_mask"].unsqueeze(-1)
            features.update(
                zip(
                    chunk,
                    (self.encoder(**tokens).last_hidden_state * mask).sum(dim=1) / mask.sum(dim=1),
                    strict=True,
                )
            )
        return torch.stack(
            [features[sentence].to(self.head.weight.device) for sentence in sentences]
        )


def _split(text: str) -> list[str]:
    if not isinstance(text, str):
        raise TypeError(f"A text encoder takes strings, not {type(text).__name__}.")
    return [sentence.strip() for sentence in _SENTENCE.findall(text)] or [""]
